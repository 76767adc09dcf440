"""A whole run, for the sections that show a model's scores before and after it."""

from suite.bench import Bench, Figures, read_lines
from suite.sheet import Sheet


def train(bench: Bench, name: str, data: list[str], flags: str) -> Figures:
    """Returns the first and the last evaluation. `flags` are those that the page shows."""
    folder = bench.scratch / "runs" / name
    run = bench.tpuft("train", *data, *flags.split(), f"--run-dir={folder}", f"--name={name}")
    lines = [line for line in read_lines(folder / "metrics.jsonl") if "split" in line]
    before, after = (
        {key.split("/", 1)[1]: value for key, value in line.items() if "/" in key}
        for line in (lines[0], lines[-1])
    )
    return {"flags": flags, "before": before, "after": after, "cpu_seconds": run.cpu_seconds}


def show_scores(figures: Figures, sheet: Sheet) -> None:
    """Lays out what `train` returned."""
    took = (
        f", and it took {figures['cpu_seconds']:,.0f} CPU seconds"
        if "cpu_seconds" in figures
        else ""
    )
    sheet.text(f"The run's flags were `{figures['flags']}`{took}.")
    before, after = figures["before"], figures["after"]
    rows = [
        [name, *(f"{s[name]:.4g}" if name in s else "" for s in (before, after))] for name in after
    ]
    sheet.table(["Validation", "Before", "After"], rows)
