"""What fits.

`tpuft compile --target TARGET` with the flags below, and 8 rows a device unless they say otherwise.
**These were compiled with libtpu 0.0.55, not run.** The figures are per device. The time is the
compiler's estimate, which leaves out collectives. Shapes without weights are in `benches/shapes`.
[Speech](speech.md) has the Conformer's.
"""

from suite.bench import T5, Bench, Figures
from suite.measure import ROOT
from suite.sheet import Sheet

NEEDS: list[str] = []
_T5 = "--inputs-length 512 --targets-length 128 --remat loop"
_GPT2 = "--targets-length 1024"
# The model, its flags and its slices. A model named in `benches/shapes` comes from there.
RUNS = [
    (T5, _T5, ["v3-8", "v5e-8"]),
    ("t5-base", _T5, ["v3-8", "v5e-8"]),
    ("t5-3b", f"{_T5} --mesh fsdp=16", ["v5e-16"]),
    ("gpt2", _GPT2, ["v2-8", "v5e-8"]),
    ("gpt2-medium", _GPT2, ["v2-8", "v5e-8"]),
]
KEPT = ["peak_bytes", "hbm_bytes", "flops", "estimated_step_seconds"]


def run(bench: Bench) -> Figures:
    """Compiles. A step that does not fit ends the suite."""
    bench.tpuft("plugin", "install", "tpu")
    rows = []
    for model, flags, targets in bench.size(RUNS, [(bench.model(T5), "", ["v5e-1"])]):
        shape = ROOT / "benches" / "shapes" / model
        for target in targets:
            words = [f"--target={target}", f"--model={shape if shape.exists() else model}"]
            fit = bench.tpuft("compile", *words, *flags.split()).json()
            rows.append(
                {"model": model, "flags": flags, "target": target} | {k: fit[k] for k in KEPT}
            )
    return {"rows": rows}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows = []
    for fit in figures["rows"]:
        memory = f"{fit['peak_bytes'] / 2**30:.2f} of {fit['hbm_bytes'] >> 30}"
        work = [fit["flops"] / 1e12, 1e3 * fit["estimated_step_seconds"]]
        rows.append([fit["model"], f"`{fit['flags']}`", fit["target"], memory, *work])
    sheet.table(["Model", "Flags", "Target", "HBM, GiB", "TFLOP", "Estimated ms"], rows)
