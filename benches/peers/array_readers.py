# /// script
# requires-python = "==3.11.*"
# dependencies = ["array-record==0.10.0", "datasets==5.2.0", "grain==0.2.18", "numpy==2.4.6"]
# ///
"""NumPy, datasets and grain. Run as `array_readers.py write|READER ROWS FOLDER`.

Each gets its fastest setting for one thread, and gives shuffled int32 batches. `grain-packing`
does what grain's users do: it reads tokenized examples, and packs them first-fit as it goes. The
others read rows that are packed already.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import grain
import numpy as np
import pyarrow as pa
from array_record.python.array_record_module import ArrayRecordWriter
from reading import BATCH_SIZE, INPUTS, TARGETS, WIDTH, mean_tokens, report

# grain reads fewer than this in the time that it gets.
GRAIN_ROWS = 30_000


def write(rows: Path, folder: Path) -> None:
    """Copies the rows into each library's own format."""
    array = np.load(rows)
    column = pa.FixedSizeListArray.from_arrays(array.reshape(-1), WIDTH)
    datasets.Dataset(pa.table({"row": column}), fingerprint="rows").save_to_disk(folder / "hf")
    packed, loose = (
        ArrayRecordWriter(str(folder / name), "group_size:1,uncompressed")
        for name in ("packed", "loose")
    )
    for row in array[:GRAIN_ROWS]:
        packed.write(row.tobytes())
        inputs, targets = row[: 3 * INPUTS].reshape(3, -1), row[3 * INPUTS :].reshape(3, -1)
        for segment in range(1, int(inputs[1].max()) + 1):
            x, y = inputs[0][inputs[1] == segment], targets[0][targets[1] == segment]
            loose.write(np.uint16(len(x)).tobytes() + x.tobytes() + y.tobytes())
    packed.close()
    loose.close()


def gather(rows: Path, _: Path) -> Iterator[Any]:
    """Indexes a mapped array."""
    array = np.asarray(np.load(rows, mmap_mode="r"))
    random = np.random.default_rng(0)
    while True:
        order = random.permutation(len(array))[: len(array) // BATCH_SIZE * BATCH_SIZE]
        for batch in order.reshape(-1, BATCH_SIZE):
            yield array[batch].astype(np.int32)


def hugging_face(_: Path, folder: Path) -> Iterator[Any]:
    """Takes Arrow batches, which skips the library's slower conversion to NumPy."""
    dataset = datasets.load_from_disk(folder / "hf").shuffle(0, keep_in_memory=True)
    for table in dataset.with_format("arrow").iter(BATCH_SIZE):
        rows = [chunk.flatten().to_numpy() for chunk in table["row"].chunks]
        yield np.concatenate(rows, dtype=np.int32).reshape(-1, WIDTH)


def records(file: Path, parse: Any) -> Any:
    """Reads an ArrayRecord file in a shuffled order, with no read threads."""
    source = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(file)))
    parsed = source.shuffle(0).repeat().map(lambda r: parse(np.frombuffer(r, np.uint16)))
    return parsed.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def grain_packed(_: Path, folder: Path) -> Any:
    """Only stacks the rows."""
    return records(folder / "packed", lambda row: row.astype(np.int32)).batch(BATCH_SIZE)


def grain_packing(_: Path, folder: Path) -> Any:
    """Packs over 1,000 bins."""

    def example(record: Any) -> dict[str, Any]:
        ids = record[1:].astype(np.int32)
        return {"inputs": ids[: record[0]], "targets": ids[record[0] :]}

    return grain.experimental.FirstFitPackIterDataset(
        records(folder / "loose", example),
        length_struct={"inputs": INPUTS, "targets": TARGETS},
        num_packing_bins=1000,
    ).batch(BATCH_SIZE)


def segment_tokens(batch: dict[str, Any]) -> int:
    """Counts the real tokens of a batch that grain has packed."""
    return sum(int(np.count_nonzero(batch[f"{n}_segment_ids"])) for n in ("inputs", "targets"))


READERS = {
    "numpy": gather,
    "datasets": hugging_face,
    "grain": grain_packed,
    "grain-packing": grain_packing,
}

if __name__ == "__main__":
    name, paths = sys.argv[1], (Path(sys.argv[2]), Path(sys.argv[3]))
    if name == "write":
        write(*paths)
    else:
        count = segment_tokens if name == "grain-packing" else mean_tokens(paths[0])
        report(lambda: READERS[name](*paths), count)
