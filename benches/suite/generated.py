"""Writes two-column TSV files of any size that are shaped like BoolQ.

Rows have the questions, labels and passage lengths of some real examples. Passages come from a
chain over their word pairs, so the vocabulary is closed: that flatters a word cache, and these
files are never the basis of a tokenizer figure. Past 100 MB the rows repeat, which saves tpuft no
work.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

DISTINCT_BYTES = 100_000_000


def stand_ins(paragraphs: list[str]) -> list[dict[str, Any]]:
    """Makes examples like BoolQ's out of any prose, with passages of about 100 words."""
    words = " ".join(paragraphs).split()[:1_000_000]
    ends = np.cumsum(np.random.default_rng(0).gamma(3, 33, len(words) // 100 + 1).astype(int) + 9)
    passages = [words[a:b] for a, b in itertools.pairwise([0, *ends]) if a < len(words)]
    return [
        {"passage": " ".join(passage), "question": " ".join(passage[:9]), "label": n % 8 < 5}
        for n, passage in enumerate(passages)
    ]


def rows(examples: list[dict[str, Any]], size: int) -> list[bytes]:
    """Returns distinct lines that add up to at least `size` bytes, or to `DISTINCT_BYTES`."""
    passages = [example["passage"].split() for example in examples]
    words, text = np.unique(np.array(list(itertools.chain(*passages)), object), return_inverse=True)
    # followers[first[w] : first[w] + counts[w]] are the words that come after w in the text.
    followers = np.roll(text, -1)[np.argsort(text, kind="stable")]
    counts = np.bincount(text)
    first = np.cumsum(counts) - counts

    random = np.random.default_rng(0)
    lines: list[bytes] = []
    total = 0
    while total < min(size, DISTINCT_BYTES):
        chain = [random.choice(text, len(examples))]
        for _ in range(max(map(len, passages))):
            chain.append(followers[first[chain[-1]] + random.integers(counts[chain[-1]])])
        for example, passage, drawn in zip(examples, passages, np.array(chain).T, strict=True):
            body = " ".join(words[drawn[: len(passage)]])
            label = bool(example["label"])
            line = f"boolq passage: {body} question: {example['question']}\t{label}\n".encode()
            lines.append(line)
            total += len(line)
    return lines


def write(path: Path, lines: list[bytes], size: int, *, sort: bool = False) -> None:
    """Writes about `size` bytes of `lines`. With `sort`, every False comes before every True."""
    with path.open("wb", buffering=1 << 20) as out:
        for ending in (b"\tFalse\n", b"\tTrue\n") if sort else (b"\n",):
            out.writelines(line for line in _repeated(lines, size) if line.endswith(ending))


def _repeated(lines: list[bytes], size: int) -> Iterable[bytes]:
    for line in itertools.cycle(lines):
        if size <= 0:
            return
        size -= len(line)
        yield line
