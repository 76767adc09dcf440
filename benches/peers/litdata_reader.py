# /// script
# requires-python = "==3.11.*"
# dependencies = ["litdata==0.2.76", "numpy==2.4.6", "torch==2.16.0"]
# ///
"""litdata on rows that are packed already. Run as `litdata_reader.py write|read ROWS FOLDER`.

It gets its fastest setting for one thread: uncompressed chunks that `TokensLoader` maps, with no
`DataLoader`. A batch is its rows stacked and widened to int32.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from litdata import StreamingDataset, TokensLoader
from litdata.streaming import Cache
from reading import BATCH_SIZE, WIDTH, mean_tokens, report


def write(rows: Path, folder: str) -> None:
    """Copies the rows."""
    writer = Cache(folder, chunk_bytes="64MB", item_loader=TokensLoader())
    for number, row in enumerate(np.load(rows)):
        writer[number] = row
    writer.done()
    writer.merge()


def batches(folder: str) -> Iterator[Any]:
    """Yields one shuffled epoch."""
    rows = (row for row in StreamingDataset(folder, item_loader=TokensLoader(WIDTH), shuffle=True))
    while batch := list(itertools.islice(rows, BATCH_SIZE)):
        yield np.array(batch).astype(np.int32)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), sys.argv[3])
    else:
        report(lambda: batches(sys.argv[3]), mean_tokens(Path(sys.argv[2])))
