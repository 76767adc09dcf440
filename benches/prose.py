"""English prose that does not repeat, for benchmarks that a word cache could flatter."""

import json
import re
from pathlib import Path


def paragraphs(data: Path) -> list[str]:
    """Returns the distinct paragraphs of the books and of BoolQ's passages, each on one line."""
    texts: list[str] = []
    for book in sorted((data / "text").glob("*.txt")):
        texts += re.split(r"\n\s*\n", book.read_text(encoding="utf-8-sig"))
    for split in ("train", "validation"):
        with (data / "boolq" / f"{split}.jsonl").open(encoding="utf-8") as source:
            texts += (json.loads(line)["passage"] for line in source)
    return list(dict.fromkeys(" ".join(text.split()) for text in texts if text.strip()))
