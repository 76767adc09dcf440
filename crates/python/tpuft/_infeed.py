"""Iterators over a cache's batches."""

import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from numpy.typing import NDArray

from . import _native

Batch: TypeAlias = dict[str, NDArray[Any]]
"""Arrays under seqio's feature names: int32, or float32 for frames of speech."""

_Folder: TypeAlias = str | os.PathLike[str] | None


class Infeed(Iterator[Batch]):
    """The shuffled batches that `tpuft train` gets, epoch after epoch and without end.

    They are made ahead of time on native threads, and the GIL is released while waiting for one.

    Args:
        task: A cache's name, several joined by commas, or a mixture's file, as for `--task`.
        batch_size: The rows of a step, over all hosts.
        cache_dir: A folder or a bucket's URL. The default is `TPUFT_CACHE_DIR` or `tpuft-cache`.
        split: The split to read.
        seed: Decides the order and the masks.
        step: The step of the first batch, from 0.
        host: This host's index, and the number of hosts. Each gets its share of the rows.
        threads: Threads that make batches. With 0, the caller's thread makes each on demand.
    """

    def __init__(
        self,
        task: str,
        *,
        batch_size: int,
        cache_dir: _Folder = None,
        split: str = "train",
        seed: int = 0,
        step: int = 0,
        host: tuple[int, int] = (0, 1),
        threads: int | None = None,
    ) -> None:
        _check_counts(batch_size=batch_size, seed=seed, threads=threads or 0)
        index, hosts = host
        if not 0 <= index < hosts or batch_size % hosts:
            raise _native.Error(
                f"host {index} of {hosts} has no equal share of {batch_size} rows\n"
                "hint: count hosts from 0, and make batch_size a multiple of their number"
            )
        share = batch_size // hosts
        self._dataset = _open(task, cache_dir)
        self._split, self._batch_size, self._seed = split, batch_size, seed
        self._rows, self._threads = (index * share, (index + 1) * share), threads
        self.seek(step)

    @property
    def step(self) -> int:
        """The step of the next batch. Keep it in a checkpoint, and `seek` to it to resume."""
        return self._step

    @property
    def rows_per_epoch(self) -> int:
        """The packed rows of the split."""
        return self._dataset.rows(self._split)

    @property
    def fingerprint(self) -> str:
        """Changes whenever the cached data does, so that a resumed run can check it."""
        return self._dataset.fingerprint()

    def seek(self, step: int) -> None:
        """Makes `step` the next step. Any step costs as little as the first."""
        _check_counts(step=step)
        order = (self._batch_size, self._seed, step)
        self._batches = self._dataset.shuffled(self._split, order, self._rows, self._threads)
        self._step = step

    def __next__(self) -> Batch:
        batch = next(self._batches, None)
        if batch is None:
            # A loop that went on after an error must not take the end for that of the data.
            raise _native.Error("the infeed stopped at an error\nhint: `seek` starts it again")
        self._step += 1
        return batch


def once(
    task: str, *, batch_size: int, cache_dir: _Folder = None, split: str = "validation"
) -> Iterator[Batch]:
    """Every row of a split once, to evaluate on. Rows of zeros fill up the last batch."""
    _check_counts(batch_size=batch_size)
    return _open(task, cache_dir).once(split, batch_size)


def _open(task: str, cache_dir: _Folder) -> _native.Dataset:
    folder = cache_dir or os.environ.get("TPUFT_CACHE_DIR") or "tpuft-cache"
    return _native.Dataset(os.fspath(folder), task.split(","))


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 <= count < 2**64:
            raise _native.Error(f"{name} cannot be {count}\nhint: give it a number from 0 up")
