# /// script
# requires-python = "==3.11.*"
# dependencies = ["fastokens==0.3.5", "gigatoken==0.10.0", "numpy==2.4.6", "tokenizers==1.0.0"]
# ///
"""Encodes a file of texts, one to a line, with a library that reads `tokenizer.json`.

Run as `json_tokenizers.py LIBRARY TOKENIZER_FILE TEXTS IDS`, on one core. The texts go in as one
batch, through the call that makes the fewest Python objects. Turning its result into lists is not
timed.
"""

import gc
import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import fastokens
import gigatoken
import numpy as np
import tokenizers


def load(library: str, file: str) -> tuple[Any, Any]:
    """Returns the function to time, and one that makes lists of what it gives."""
    if library == "tokenizers":
        loaded: Any = tokenizers.Tokenizer.from_file(file)
        compiled = loaded.compile()
        return (
            lambda texts: compiled.encode_batch(texts, add_special_tokens=False),
            lambda encodings: [encoding.ids for encoding in encodings],
        )
    if library == "gigatoken":
        tokenizer = gigatoken.Tokenizer.from_json(Path(file).read_bytes())
        return lambda texts: tokenizer.encode_batch(texts, parallel=False), lambda a: a.to_list()

    def split(flat: tuple[bytes, bytes]) -> list[Any]:
        ids, offsets = np.frombuffer(flat[0], np.uint32), np.frombuffer(flat[1], np.uint64)
        return [ids[start:end].tolist() for start, end in itertools.pairwise(offsets)]

    return fastokens.Tokenizer.from_file(file).encode_batch_flat, split


def main() -> None:
    """Times one pass."""
    library, file, texts, output = sys.argv[1:]
    os.environ |= {"RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    encode, as_lists = load(library, file)
    lines = Path(texts).read_text(encoding="utf-8").split("\n")
    encode(["a"])
    gc.disable()
    start = time.perf_counter()
    encoded = encode(lines)
    seconds = time.perf_counter() - start
    with open(output, "w") as out:
        out.writelines(json.dumps(ids, separators=(",", ":")) + "\n" for ids in as_lists(encoded))
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
