"""Saving a checkpoint.

t5-small takes a step and saves, once to the disk and once to the test server, which adds 100 ms to
every request. The times come from the run's `--trace`. Training stands still only while the state
is copied off the device.
"""

import json

from suite import server
from suite.bench import T5, Bench, Figures
from suite.sheet import Sheet

NEEDS: list[str] = []
IN_BUCKET = True


def run(bench: Bench) -> Figures:
    """Measures."""
    trace = bench.scratch / "trace.json"
    flags = ["--task=boolq", "--sample", "--inputs-length=16", "--targets-length=32"]
    flags += ["--from-scratch", "--batch-size=1", "--steps=1", "--eval-every=0", f"--trace={trace}"]
    flags += [f"--model={bench.model(T5)}"]
    server.set_conditions(latency=0.1)

    def seconds(span: str) -> float:
        # Building the cache has a span called `write` too.
        events = [e for e in json.loads(trace.read_text()) if "trainer" in e.get("cat", "")]
        began, ended = (event["ts"] for event in events if event["name"] == span)
        return float(ended - began) / 1e6

    figures = {}
    for name, place in {"disk": bench.scratch, "bucket": server.BUCKET}.items():
        bench.tpuft("train", *flags, f"--run-dir={place}/saved")
        figures[name] = {"stall_seconds": seconds("save"), "write_seconds": seconds("write")}
    return figures


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows = [
        [name, figures[name]["stall_seconds"], figures[name]["write_seconds"]]
        for name in ("disk", "bucket")
    ]
    sheet.table(["Run folder", "Training stands still, s", "Written in the background, s"], rows)
