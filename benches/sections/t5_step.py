"""A T5 step on the CPU.

t5-small on BoolQ in f32, with dropout 0.1 and Adafactor, beside transformers 5.27 on PyTorch 2.16.
A full step is 8 x (512, 32), and the median of several. transformers pads each batch of 8 to its
longest example, so its examples a second come from batches at evenly spaced quantiles of an epoch's
padded lengths. tpuft's are its steps a second times the examples that a packed batch holds. A
launch is timed from outside, with the cache, the model and the compiled step already on disk.
"""

import itertools
import statistics
import subprocess
import sys
import time

from suite.bench import T5, Bench, Figures, read_lines
from suite.measure import measure
from suite.peers import peer
from suite.sheet import Sheet, at_least, target

NEEDS = ["boolq"]
WARM_UP_STEPS = 2
LAUNCHES = 3


def launch_seconds(command: list[str]) -> float:
    """Starts a run, and ends it as soon as it has dispatched a step."""
    start, said = time.perf_counter(), ""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or []:
            if "first step dispatched" in line:
                seconds = time.perf_counter() - start
                process.kill()
                return seconds
            said += line
    sys.exit(f"tpuft dispatched no step:\n{said}")


def run(bench: Bench) -> Figures:
    """Measures."""
    timed, rows, length = bench.size((5, 8, 512), (1, 1, 16))
    lengths = [f"--inputs-length={length}", "--targets-length=32"]
    batch, boolq, runs = f"--batch-size={rows}", bench.corpus("boolq"), bench.scratch / "t5"
    task = ["--task=boolq", f"--cache-dir={runs}/cache", f"--model={bench.model(T5)}"]
    split = bench.tpuft("cache-tasks", *task, *lengths, "--data-dir", boolq).json()["splits"]
    train = [str(bench.built / "tpuft"), "train", "--cached", *task, batch, "--device=cpu"]
    train += ["--dtype=f32", "--dropout=0.1", "--optimizer=adafactor", "--log-every=1"]
    train += ["--eval-every=0", f"--steps={WARM_UP_STEPS + timed}"]
    measure([*train, f"--run-dir={runs}/run"])
    logged = read_lines(runs / "run" / "metrics.jsonl")[WARM_UP_STEPS - 1 :]
    launches = [launch_seconds([*train, f"--run-dir={runs}/{n}"]) for n in range(LAUNCHES)]
    steps = 1 / statistics.median(b["time"] - a["time"] for a, b in itertools.pairwise(logged))

    command = [*peer("torch_t5_steps"), boolq / "train.jsonl", f"--model={T5}", batch, *lengths]
    start = time.time()
    theirs = measure([*command, f"--steps={timed}"]).json()
    theirs["launch_seconds"] = theirs.pop("ready") - start
    ours = {
        "steps_per_second": steps,
        "examples_per_second": steps * rows * split["train"]["examples"] / split["train"]["rows"],
        "launch_seconds": statistics.median(launches),
        "wait": statistics.mean(line["infeed_wait"] for line in logged[1:]),
    }
    return {"steps": timed, "tpuft": ours, "torch": theirs}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    ours, theirs = figures["tpuft"], figures["torch"]
    steps = ours["steps_per_second"], theirs["steps_per_second"]
    shuffled, grouped = ((ours["examples_per_second"], theirs[k]) for k in ("shuffled", "grouped"))
    launch, wait = (ours["launch_seconds"], theirs["launch_seconds"]), ours["wait"]
    rows = [
        ["Full steps a second", *steps, *at_least(steps[0] / steps[1], 1.25)],
        ["Examples a second, shuffled", *shuffled, *at_least(shuffled[0] / shuffled[1], 1.7)],
        ["The same, `group_by_length`", *grouped, *at_least(grouped[0] / grouped[1], None)],
        ["From launch to the first step, s", *launch, "", target("under 3", launch[0] < 3)],
        ["Infeed wait", f"{wait:.3%}", "", "", target("under 1%", wait < 0.01)],
    ]
    sheet.table([f"{figures['steps']} timed steps", "tpuft", "PyTorch", "Ratio", "Target"], rows)
    sheet.headline("t5-small, a training step", "PyTorch", steps[0] / steps[1])
    sheet.headline("t5-small, BoolQ examples", "PyTorch, shuffled", shuffled[0] / shuffled[1])
    sheet.headline("t5-small, BoolQ examples", "PyTorch, by length", grouped[0] / grouped[1])
