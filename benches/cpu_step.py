# /// script
# requires-python = "==3.11.*"
# dependencies = ["sentencepiece==0.2.3", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Trains T5 on BoolQ on the CPU with tpuft and with transformers on PyTorch, and compares speeds.

A full-length step is the median over the timed steps. transformers pads each batch to its longest
example, so its examples a second come from batches at evenly spaced quantiles of an epoch's padded
lengths. tpuft's are its steps a second times the examples that a packed batch holds on average.
A launch is timed from outside, with the cache, the model and the compiled step already on disk.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import ROOT, measure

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


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds boolq/train.jsonl")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--steps", type=int, default=8, help="timed steps for each figure")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--inputs-length", type=int, default=512)
    parser.add_argument("--targets-length", type=int, default=32)
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    args = parser.parse_args()
    lengths = [f"--inputs-length={args.inputs_length}", f"--targets-length={args.targets_length}"]
    model, batch, boolq = (
        f"--model={args.model}",
        f"--batch-size={args.batch_size}",
        args.data / "boolq",
    )

    with tempfile.TemporaryDirectory() as scratch:
        task = ["--task=boolq", f"--cache-dir={scratch}/cache", model]
        built = measure([args.tpuft, "cache-tasks", *task, *lengths, "--data-dir", boolq, "--json"])
        split = json.loads(built.stdout)["splits"]["train"]
        train = [str(args.tpuft), "train", "--cached", *task, batch, "--device=cpu", "--dtype=f32"]
        train += ["--dropout=0.1", "--optimizer=adafactor", "--log-every=1", "--eval-every=0"]
        train += [f"--steps={WARM_UP_STEPS + args.steps}"]
        measure([*train, f"--run-dir={scratch}/run"])
        lines = map(json.loads, Path(scratch, "run", "metrics.jsonl").read_text().splitlines())
        logged = [line for line in lines if "loss" in line][WARM_UP_STEPS - 1 :]
        launches = [launch_seconds([*train, f"--run-dir={scratch}/{n}"]) for n in range(LAUNCHES)]

    steps = 1 / statistics.median(b["time"] - a["time"] for a, b in itertools.pairwise(logged))
    examples = steps * args.batch_size * split["examples"] / split["rows"]
    wait = statistics.mean(line["infeed_wait"] for line in logged[1:])

    peer = [
        sys.executable,
        str(ROOT / "benches/peers/torch_t5_steps.py"),
        str(boolq / "train.jsonl"),
    ]
    start = time.time()
    theirs = json.loads(measure([*peer, model, batch, *lengths, f"--steps={args.steps}"]).stdout)

    print(f"{args.model}, {args.batch_size} x ({args.inputs_length}, {args.targets_length}), CPU")
    print(f"{'':44}{'tpuft':>9}{'PyTorch':>9}{'ratio':>8}")
    for label, ours, other in [
        ("full-length steps a second", steps, theirs["steps_per_second"]),
        ("BoolQ examples a second, shuffled", examples, theirs["shuffled"]),
        ("BoolQ examples a second, group_by_length", examples, theirs["grouped"]),
        (
            "seconds from launch to the first step",
            statistics.median(launches),
            theirs["ready"] - start,
        ),
    ]:
        print(f"{label:44}{ours:9.3f}{other:9.3f}{ours / other:8.2f}")
    print(f"tpuft's infeed wait: {wait:.3%} of wall time")


if __name__ == "__main__":
    main()
