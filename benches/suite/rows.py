"""Hands tpuft's packed rows to the peers, so that they only have to read them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.bench import BOOLQ_SHAPE, Bench
from suite.measure import measure
from suite.peers import peer

LENGTHS = {"inputs": 512, "targets": 32}


def source(bench: Bench) -> Path:
    """Returns the file that the infeed's benchmarks start from."""
    return bench.tsv(bench.size(200, 2))


def packed(bench: Bench) -> Path:
    """Builds the cache `zstd`, and writes its rows as one 16-bit array.

    A row has the ids, segment ids and positions of the inputs, and then those of the targets.
    """
    path = bench.scratch / "rows.npy"
    if not path.exists():
        folder = Path(bench.cache("zstd", source(bench), *BOOLQ_SHAPE)["location"])
        np.save(path, np.concatenate([_rows(s) for s in sorted(folder.glob("train-*.arrow"))]))
    return path


def litdata(bench: Bench) -> list[str | Path]:
    """Writes litdata's copy of the rows, and returns the command that times its reader."""
    folder = bench.scratch / "litdata"
    if not folder.exists():
        measure([*peer("litdata_reader"), "write", packed(bench), folder])
    return [*peer("litdata_reader"), "read", packed(bench), folder]


def _rows(shard: Path) -> np.typing.NDArray[np.uint16]:
    table = pa.ipc.open_file(shard).read_all()
    sides = []
    for name, length in LENGTHS.items():
        column = table[name].combine_chunks()
        row_starts, starts = column.offsets.to_numpy(), column.values.offsets.to_numpy()
        ids = column.values.values.to_numpy()
        segment = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        row = np.repeat(np.arange(len(column)), np.diff(row_starts))[segment]
        place = np.arange(len(ids)) - starts[row_starts[row]]
        for values in [ids, segment - row_starts[row] + 1, np.arange(len(ids)) - starts[segment]]:
            side = np.zeros((len(column), length), np.uint16)
            side[row, place] = values
            sides.append(side)
    return np.concatenate(sides, axis=1)
