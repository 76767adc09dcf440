"""Caching a TSV beside seqio.

Both are timed as whole processes on all cores, from the same generated file and SentencePiece
model. tpuft gives the median of five builds, each in an empty folder. seqio 0.0.20 runs once, on
Beam's `FnApiRunner`, and does not pack.
"""

import json
import sys

from suite import seqio_cache
from suite.bench import Bench, Figures, tokens
from suite.sheet import Sheet, at_least, target

NEEDS = ["text|boolq"]


def run(bench: Bench) -> Figures:
    """Measures."""
    megabytes = bench.size(100, 1)
    tsv, out = bench.tsv(megabytes), bench.scratch / "build"
    build = ["cache-tasks", "--task=text2text", f"--data={tsv}"]
    ours = sorted(bench.tpuft(*build, f"--cache-dir={out}/{n}") for n in range(5))[2]
    train = ours.json()["splits"]["train"]
    theirs = seqio_cache.build(bench, tsv, out)
    examples = json.loads((out / "tsv" / "stats.train.json").read_text())["examples"]
    if examples != train["examples"]:
        sys.exit(f"seqio cached {examples} examples, and tpuft {train['examples']}")
    stored = sum(shard.stat().st_size for shard in out.glob("tsv/train.tfrecord*"))
    return {
        "corpus": bench.generated_from,
        "megabytes": megabytes,
        "tpuft": ours.cost() | {"bytes_per_token": train["bytes"] / tokens(train)},
        "seqio": theirs.cost() | {"bytes_per_token": stored / tokens(train)},
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    ours, theirs = figures["tpuft"], figures["seqio"]

    def row(label: str, key: str, least: float | None = None) -> list[str | float]:
        return [label, ours[key], theirs[key], *at_least(theirs[key] / ours[key], least)]

    rows = [
        row("Seconds", "seconds", 100),
        row("CPU seconds", "cpu_seconds"),
        [*row("Peak MiB", "peak_mib")[:-1], target("under 512", ours["peak_mib"] < 512)],
        row("Bytes per token", "bytes_per_token"),
    ]
    subject = f"{figures['megabytes']} MB generated from {figures['corpus']}"
    sheet.table([subject, "tpuft", "seqio", "Ratio", "Target"], rows)
    sheet.headline("Building a cache", "seqio", theirs["seconds"] / ours["seconds"])
