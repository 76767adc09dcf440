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
    return {"flags": flags, "before": before, "after": after} | run.cost()


def show_scores(figures: Figures, sheet: Sheet) -> None:
    """Lays out what `train` returned."""
    sheet.text(f"The run's flags were `{figures['flags']}`.")
    if "seconds" in figures:
        sheet.text(
            f"With caching, compiling and scoring it took {figures['seconds']:,.0f} seconds."
        )
    before, after = figures["before"], figures["after"]
    rows = [
        [name, *(f"{s[name]:.4g}" if name in s else "" for s in (before, after))] for name in after
    ]
    sheet.table(["Validation", "Before", "After"], rows)
