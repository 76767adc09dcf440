"""How every reader of batches is timed. A row is laid out as `suite/rows.py` describes."""

import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 8
INPUTS, TARGETS = 512, 32
WIDTH = 3 * (INPUTS + TARGETS)
SECONDS = 3


def real_tokens(rows: Any) -> int:
    """Counts the positions that have a segment id."""
    targets = 3 * INPUTS + TARGETS
    segments = rows[:, INPUTS : 2 * INPUTS], rows[:, targets : targets + TARGETS]
    return sum(int(np.count_nonzero(side)) for side in segments)


def mean_tokens(rows: Path) -> Callable[[Any], float]:
    """Counts each batch at the mean of all rows, so that counting costs a reader nothing."""
    array = np.load(rows, mmap_mode="r")
    tokens = BATCH_SIZE * real_tokens(array) / len(array)
    return lambda _: tokens


def report(start: Callable[[], Iterable[Any]], count: Callable[[Any], float]) -> None:
    """Reads batches for a while or to their end, and prints the rate after the first."""
    opened = time.perf_counter()
    # A generator, because each `iter` of some data sets would start the epoch again.
    batches = (batch for batch in start())
    next(batches)
    first, tokens = time.perf_counter(), 0.0
    for batch in batches:
        tokens += count(batch)
        if time.perf_counter() - first > SECONDS:
            break
    rate = tokens / (time.perf_counter() - first)
    print(json.dumps({"tokens_per_second": rate, "first_batch_seconds": first - opened}))
