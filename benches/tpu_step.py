# /// script
# requires-python = "==3.11.*"
# dependencies = ["flax==0.10.7", "jax==0.6.2", "optax==0.2.9", "transformers==4.57.6"]
# ///
"""Compiles tpuft's training step and Flax T5's for one TPU v5e chip, and compares their costs.

Both go through the same libtpu and the same code in tpuft. The cycles are the compiler's estimates,
not timings, so they do not depend on this machine or its load. No TPU and no data are needed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import ROOT, measure

FIGURES = [
    ("estimated cycles, millions", "estimated_cycles", 1e6),
    ("peak HBM, MB", "peak_bytes", 1e6),
    ("bytes accessed, MB", "bytes_accessed", 1e6),
    ("GFLOP", "flops", 1e9),
]


def flax(tpuft: Path, step: list[str]) -> Any:
    """Lowers the peer's step, and gives what libtpu makes of it."""
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "step.mlir"
        measure([sys.executable, ROOT / "benches/peers/flax_t5_step.py", *step, "--out", program])
        fit = json.loads(measure([tpuft, "estimate", program, "--target=v5e-1", "--json"]).stdout)
    if not fit["fits"]:
        sys.exit("Flax's step does not fit on one chip; pass a smaller --batch-size")
    return fit


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--inputs-length", type=int, default=512)
    parser.add_argument("--targets-length", type=int, default=32)
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    args = parser.parse_args()
    step = [
        f"--model={args.model}",
        f"--batch-size={args.batch_size}",
        f"--inputs-length={args.inputs_length}",
        f"--targets-length={args.targets_length}",
    ]
    settings = ["--dtype=bf16", "--dropout=0.1", "--optimizer=adafactor"]

    measure([args.tpuft, "plugin", "install", "tpu"])
    run = measure([args.tpuft, "compile", "--target=v5e-1", *step, *settings, "--json"])
    ours, theirs = json.loads(run.stdout), flax(args.tpuft, step)

    print(f"{args.model}, {args.batch_size} x ({args.inputs_length}, {args.targets_length}), v5e-1")
    print(f"{'':28}{'tpuft':>12}{'Flax':>12}{'ratio':>8}")
    for label, key, unit in FIGURES:
        ratio = ours[key] / theirs[key]
        print(f"{label:28}{ours[key] / unit:12.1f}{theirs[key] / unit:12.1f}{ratio:8.3f}")
    print("kernel runs with no estimate:")
    left_out = ours["kernels_without_estimate"], theirs["kernels_without_estimate"]
    for kind in sorted(left_out[0] | left_out[1]):
        print(f"  {kind:26}{left_out[0].get(kind, 0):12}{left_out[1].get(kind, 0):12}")
    if ours["loops_counted_once"] or theirs["loops_counted_once"]:
        sys.exit("a loop's trip count is unknown, so the cycles above are too low")


if __name__ == "__main__":
    main()
