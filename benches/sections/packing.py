"""Packing.

BoolQ's train split at (512, 32). The lower bound is its input tokens over 512.
"""

from suite.bench import BOOLQ_SHAPE, Bench, Figures, tokens
from suite.sheet import Sheet, target

NEEDS = ["boolq"]


def run(bench: Bench) -> Figures:
    """Measures."""
    data = f"--data-dir={bench.corpus('boolq')}"
    train = bench.tpuft("cache-tasks", "--task=boolq", data, *BOOLQ_SHAPE).json()["splits"]["train"]
    return {
        "examples": train["examples"],
        "rows": train["rows"],
        "bound": -(-train["features"]["inputs"]["tokens"] // 512),
        "bytes_per_token": train["bytes"] / tokens(train),
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows, size = figures["rows"], figures["bytes_per_token"]
    counted = f"Rows for {figures['examples']:,} examples"
    cells = [
        [counted, rows, figures["bound"], target("at most 2,962", rows <= 2962)],
        ["Bytes per token on disk", size, "", target("at most 1.5", size <= 1.5)],
    ]
    sheet.table(["", "tpuft", "Lower bound", "Target"], cells)
