"""A T5 step on a TPU, compiled.

t5-small at 32 x (512, 32) for one v5e chip, in bf16 with dropout 0.1 and Adafactor, beside the Flax
T5 of transformers 4.57 with `rbg` dropout. Flax's step does less: it cannot pack, and has no
z-loss. Both go through libtpu 0.0.55. **The cycles are the compiler's estimates, not timings**, and
do not depend on the machine.
"""

import sys

from suite.bench import BOOLQ_SHAPE, T5, Bench, Figures
from suite.measure import measure
from suite.peers import peer
from suite.sheet import Sheet, target, times

NEEDS: list[str] = []
# Each figure's label and unit, and the most that tpuft's may be of Flax's.
FIGURES = {
    "estimated_cycles": ("Million cycles", 1e6, 0.8),
    "peak_bytes": ("Peak HBM, MB", 1e6, 0.85),
    "bytes_accessed": ("Bytes accessed, MB", 1e6, None),
    "flops": ("GFLOP, with those recomputed", 1e9, None),
}
LEFT_OUT = "kernels_without_estimate"


def run(bench: Bench) -> Figures:
    """Compiles."""
    step = [f"--model={bench.model(T5)}", "--batch-size=32", *BOOLQ_SHAPE]
    settings = ["--dtype=bf16", "--dropout=0.1", "--optimizer=adafactor"]
    bench.tpuft("plugin", "install", "tpu")
    measure([*peer("flax_t5_step"), *step, "--out", bench.scratch / "step.mlir"])
    fits = {
        "tpuft": bench.tpuft("compile", "--target=v5e-1", *step, *settings).json(),
        "flax": bench.tpuft("estimate", bench.scratch / "step.mlir", "--target=v5e-1").json(),
    }
    if any(fit["loops_counted_once"] or not fit["fits"] for fit in fits.values()):
        sys.exit("a step does not fit, or has a loop whose trip count is unknown")
    return {name: {key: fit[key] for key in [*FIGURES, LEFT_OUT]} for name, fit in fits.items()}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    ours, theirs = figures["tpuft"], figures["flax"]
    rows = []
    for key, (label, unit, most) in FIGURES.items():
        ratio = ours[key] / theirs[key]
        wanted = target(f"at most {most}x", ratio <= most) if most else ""
        rows.append([label, ours[key] / unit, theirs[key] / unit, times(ratio), wanted])
    sheet.table(["", "tpuft", "Flax", "Ratio", "Target"], rows)
    kinds = sorted(ours[LEFT_OUT] | theirs[LEFT_OUT])
    counts = [f"`{k}` {ours[LEFT_OUT].get(k, 0):,} / {theirs[LEFT_OUT].get(k, 0):,}" for k in kinds]
    sheet.text(f"Runs of kernels that carry no estimate, tpuft's / Flax's: {', '.join(counts)}.")
