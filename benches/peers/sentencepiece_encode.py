# /// script
# requires-python = "==3.11.*"
# dependencies = ["sentencepiece==0.2.3"]
# ///
"""Encodes a file of texts, one to a line, with sentencepiece on one thread.

Run as `sentencepiece_encode.py MODEL_FILE TEXTS IDS`. The texts go in as one batch, with Python's
garbage collector off, which is the library's fastest way.
"""

import gc
import json
import sys
import time
from pathlib import Path

import sentencepiece


def main() -> None:
    """Times one pass."""
    model, texts, output = sys.argv[1:]
    processor = sentencepiece.SentencePieceProcessor(model_file=model)
    lines = Path(texts).read_text(encoding="utf-8").split("\n")
    gc.disable()
    start = time.perf_counter()
    encoded = processor.encode(lines, num_threads=1)
    seconds = time.perf_counter() - start
    with open(output, "w") as out:
        out.writelines(json.dumps(ids, separators=(",", ":")) + "\n" for ids in encoded)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
