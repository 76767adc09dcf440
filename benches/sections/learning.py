"""Learning new tasks.

Each run is 40 steps of 4 x (128, 32). In `kinds` the target is a made-up word for the kind of a
question, computed from its first word: the model cannot know it, and no constant answer gets it
right. `qa` is closed-book question answering, and `spans` is span corruption on web text. Each task
gets the model that is new to it. flan-t5-small was tuned on such questions, and its loss on them
does not fall in so few steps.
"""

import statistics
from pathlib import Path

from suite.bench import Bench, Figures, read_lines
from suite.sheet import Sheet, target

NEEDS = ["questions", "web"]
KINDS = {"who": "zorp", "when": "blick", "what": "fen", "where": "quax", "how": "mup"}
OTHER_KIND = "dob"
HELD_OUT = 600
MODELS = {
    "kinds": "google/flan-t5-small",
    "qa": "google-t5/t5-small",
    "spans": "google/flan-t5-small",
}


def write_kinds(source: Path, out: Path, limit: int | None = None) -> Path:
    """Turns Natural Questions into lines of a question and its kind."""
    questions = [line["question"] for line in read_lines(source)[:limit]]
    out.write_text("".join(f"{q}\t{KINDS.get(q.split()[0], OTHER_KIND)}\n" for q in questions))
    return out


def run(bench: Bench) -> Figures:
    """Measures."""
    questions = bench.corpus("questions") / "NQ-open.dev.jsonl"
    held_out = bench.corpus("questions") / "NQ-open.efficientqa.dev.1.1.jsonl"
    train = write_kinds(questions, bench.scratch / "kinds.tsv")
    validation = write_kinds(held_out, bench.scratch / "held-out.tsv", bench.size(HELD_OUT, 8))
    tasks = {
        "kinds": ["--task=text2text", f"--data=train={train}", f"--data=validation={validation}"],
        "qa": ["--task=nq_open", f"--data={questions}"],
        "spans": ["--task=span-corruption", f"--data={bench.corpus('web')}"],
    }
    figures = {}
    for name, task in tasks.items():
        shape = ["--inputs-length=128", "--targets-length=32", "--batch-size=4"]
        flags = [f"--model={MODELS[name]}", f"--steps={bench.size(40, 1)}", "--log-every=1"]
        bench.tpuft("train", *task, *shape, *flags, f"--run-dir={bench.scratch / name}")
        lines = read_lines(bench.scratch / name / "metrics.jsonl")
        losses = [line["loss"] for line in lines if "loss" in line]
        scores = [line["validation/accuracy"] for line in lines if "validation/accuracy" in line]
        ends = statistics.mean(losses[:10]), statistics.mean(losses[-10:])
        figures[name] = (scores[0], scores[-1]) if name == "kinds" else ends
    return figures


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows = []
    for name, model in MODELS.items():
        before, after = figures[name]
        measure, wanted = "mean loss of ten steps", target("falls", after < before)
        if name == "kinds":
            measure, wanted = "held-out accuracy", target("over 0.9", after > 0.9)
        rows.append([f"`{name}`", model, measure, f"{before:.3f}", f"{after:.3f}", wanted])
    sheet.table(["Task", "Model", "Figure", "At the start", "At the end", "Target"], rows)
