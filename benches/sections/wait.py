"""Predicted and measured wait.

`tpuft bench` and then `tpuft train`, with the same flags, on an uncompressed cache in the test
server. The model is a T5 of width 4, so that a CPU takes data quickly. In the starved case the
server's bandwidth is half of what the step needs. The run's wait leaves out its first step.
"""

import itertools
import json
import shutil
from pathlib import Path

from suite import server
from suite.bench import Bench, Figures, read_lines
from suite.measure import ROOT
from suite.sheet import Sheet, target

NEEDS = ["text|boolq"]
IN_BUCKET = True
# An odd batch has one lane, and so the least read-ahead to use up.
ROWS = 255
SIZES = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_heads": 1}


def run(bench: Bench) -> Figures:
    """Measures."""
    folder = Path(shutil.copytree(ROOT / "fixtures" / "t5" / "tiny", bench.scratch / "model"))
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | SIZES))
    remote, model = f"--cache-dir={server.BUCKET}/caches", f"--model={folder}"
    shape = ["--inputs-length=32", "--targets-length=2", "--compression=none"]
    split = bench.cache("rows", bench.tsv(bench.size(200, 1)), remote, model, *shape)
    batch_bytes = ROWS * split["splits"]["train"]["bytes"] / split["splits"]["train"]["rows"]
    bench.tpuft("inspect", "--task=rows", remote, "--verify")
    flags = ["--cached", "--task=rows", remote, f"--batch-size={ROWS}", "--threads=1"]
    flags += ["--from-scratch", "--dropout=0", "--optimizer=sgd"]

    def case(name: str, seconds: float) -> Figures:
        report = bench.tpuft("bench", *flags, f"--seconds={seconds}").json()
        period = max(report["step"]["seconds"], report["infeed"]["batch_seconds"])
        length = [f"--steps={int(2 * seconds / period) + 2}", "--log-every=100", "--save-every=0"]
        bench.tpuft("train", *flags, *length, f"--run-dir={bench.scratch / name}")
        lines = read_lines(bench.scratch / name / "metrics.jsonl")
        waited = sum(
            (b["time"] - a["time"]) * b["infeed_wait"] for a, b in itertools.pairwise(lines)
        )
        return {
            "predicted": report["infeed_wait"],
            "measured": waited / (lines[-1]["time"] - lines[0]["time"]),
            "step_seconds": report["step"]["seconds"],
            "stages": report["infeed"]["stages"],
            "verdict": report["verdict"],
            "stage": report["limiting_stage"],
        }

    fed = case("fed", bench.size(2, 0.2))
    server.set_conditions(bandwidth=batch_bytes / fed["step_seconds"] / 2)
    return {"fed": fed, "starved": case("starved", bench.size(8, 0.2))}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows = []
    for name, case in figures.items():
        waits = [f"{case[key]:.1%}" for key in ("predicted", "measured")]
        is_as_named = (case["measured"] > 0.05) == (name == "starved")
        is_close = abs(case["predicted"] - case["measured"]) <= 0.05
        close = target("within 5 points", is_as_named and is_close)
        rows.append([name.capitalize(), f"{case['verdict']}, by {case['stage']}", *waits, close])
    sheet.table(["", "Verdict", "Wait by `bench`", "Wait in `train`", "Target"], rows)
