"""litdata on rows that tpuft has packed already, so that it only has to read them.

`benches/infeed.py` runs it as `litdata_reader.py write CACHE_FOLDER FOLDER` and then as
`litdata_reader.py read FOLDER BATCH_SIZE`. It gets its fastest setting for one thread: uncompressed
chunks that `TokensLoader` maps, with no `DataLoader`. A row is one 16-bit array of ids, segment ids
and positions, and a batch is those rows stacked and widened to int32.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from litdata import StreamingDataset, TokensLoader
from litdata.streaming import Cache

LENGTHS = {"inputs": 512, "targets": 32}
WIDTH = 3 * sum(LENGTHS.values())


def write(cache_folder: Path, folder: Path) -> None:
    """Copies the rows of a cache's train split."""
    writer = Cache(str(folder), chunk_bytes="64MB", item_loader=TokensLoader())
    rows = tokens = 0
    for shard in sorted(cache_folder.glob("train-*.arrow")):
        table = pa.ipc.open_file(shard).read_all()
        sides = []
        for name, length in LENGTHS.items():
            column = table[name].combine_chunks()
            row_starts, starts = column.offsets.to_numpy(), column.values.offsets.to_numpy()
            ids = column.values.values.to_numpy()
            segment = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            row = np.repeat(np.arange(len(column)), np.diff(row_starts))[segment]
            place = np.arange(len(ids)) - starts[row_starts[row]]
            derived = [ids, segment - row_starts[row] + 1, np.arange(len(ids)) - starts[segment]]
            for values in derived:
                side = np.zeros((len(column), length), np.uint16)
                side[row, place] = values
                sides.append(side)
            tokens += len(ids)
        for packed in np.concatenate(sides, axis=1):
            writer[rows] = packed
            rows += 1
    writer.done()
    writer.merge()
    (folder / "tokens_per_row").write_text(str(tokens / rows))


def read(folder: Path, batch_size: int) -> None:
    """Times one shuffled epoch. The rate leaves out the first batch."""
    start = time.perf_counter()
    dataset = StreamingDataset(str(folder), item_loader=TokensLoader(WIDTH), shuffle=True)
    # Each `iter` of the data set would start the epoch again.
    rows = (row for row in dataset)
    times, count = [], 0
    while batch := list(itertools.islice(rows, batch_size)):
        count += len(np.array(batch).astype(np.int32))
        times.append(time.perf_counter())
    tokens = (count - batch_size) * float((folder / "tokens_per_row").read_text())
    rate = tokens / (times[-1] - times[0])
    print(json.dumps({"tokens_per_second": rate, "first_batch_seconds": times[0] - start}))


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        read(Path(sys.argv[2]), int(sys.argv[3]))
