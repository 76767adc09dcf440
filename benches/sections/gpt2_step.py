"""A GPT-2 step on the CPU.

distilgpt2 at 4 x 512 in f32, with AdamW and no dropout, beside transformers 5.27 on
PyTorch 2.16. The two take turns for three rounds, and the figures are the medians. A round gives
the mean of its steps after the first.
"""

from suite.bench import GPT2, Bench, Figures
from suite.measure import measure, medians
from suite.peers import peer
from suite.sheet import Sheet, at_least, times

NEEDS = ["text"]


def run(bench: Bench) -> Figures:
    """Measures."""
    rows, length = bench.size((4, 512), (1, 16))
    model = bench.model(GPT2)
    task = ["--task=lm", f"--data={bench.prose}", f"--model={model}", f"--targets-length={length}"]
    step = [f"--batch-size={rows}", "--device=cpu", "--dtype=f32", "--dropout=0"]
    step += ["--optimizer=adamw"]
    rounds = []
    for _ in range(bench.size(3, 1)):
        ours = bench.tpuft("bench", *task, *step, "--only=step", "--seconds=0.001").json()
        theirs = measure([*peer("torch_lm_steps"), model, str(rows), str(length), "3"]).json()
        rounds.append({"tpuft": ours["step"]["seconds"], "torch": theirs["seconds"]})
    return medians(rounds) | {"ratios": [round(one["torch"] / one["tpuft"], 2) for one in rounds]}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    ours, theirs = figures["tpuft"], figures["torch"]
    cells = [["Seconds a step", ours, theirs, *at_least(theirs / ours, 1.25)]]
    sheet.table(["", "tpuft", "PyTorch", "tpuft is", "Target"], cells)
    sheet.text(f"The rounds gave {', '.join(map(times, figures['ratios']))}.")
    sheet.headline("distilgpt2, a training step", "PyTorch", theirs / ours)
