"""The infeed from Python.

`tpuft.Infeed` and litdata, on the infeed's data and batches, each on one thread. The medians
are of three runs.
"""

import subprocess
import sys
from pathlib import Path

from suite import rows
from suite.bench import Bench, Figures
from suite.measure import ROOT, measure, medians, one_core
from suite.peers import PEERS
from suite.sheet import Sheet, at_least

NEEDS = ["text|boolq"]


def run(bench: Bench) -> Figures:
    """Measures."""
    package, wheel = bench.scratch / "package", bench.args.wheel or ROOT
    install = ["uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", package, wheel], check=True)
    script: list[str | Path] = [sys.executable, PEERS / "tpuft_iterator.py", rows.packed(bench)]
    commands = {"tpuft": [*script, bench.scratch / "caches"], "litdata": rows.litdata(bench)}
    env, runs = {"PYTHONPATH": str(package)}, range(bench.size(3, 1))
    with one_core():
        return medians([{n: measure(c, env).json() for n, c in commands.items()} for _ in runs])


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    ours, theirs = (figures[name]["tokens_per_second"] / 1e6 for name in ("tpuft", "litdata"))
    cells = [["M tokens/s", ours, theirs, *at_least(ours / theirs, 3)]]
    sheet.table(["", "`tpuft.Infeed`, zstd", "litdata, uncompressed", "Ratio", "Target"], cells)
    sheet.headline("Infeed from Python, zstd", "litdata, pre-packed", ours / theirs)
