# /// script
# requires-python = ">=3.11"
# dependencies = []
# ///
"""Fine-tunes a small T5 on each of three tasks, and shows that it learns.

In `kinds` the target is a made-up word for the kind of a question, which the model cannot know and
no constant answer gets right. The kind is computed from the question's first word. `qa` is
closed-book question answering, and `spans` is span corruption on web text. Each task gets the model
that is new to it: flan-t5-small was tuned on such questions, and t5-small on such spans.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measure import ROOT, measure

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
    questions = [json.loads(line)["question"] for line in source.read_text().splitlines()[:limit]]
    out.write_text("".join(f"{q}\t{KINDS.get(q.split()[0], OTHER_KIND)}\n" for q in questions))
    return out


def report(name: str, run: Path) -> None:
    """Prints the start and the end of a run's training loss, and its evaluations."""
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    losses = [line["loss"] for line in lines if "loss" in line]
    first, last = statistics.mean(losses[:10]), statistics.mean(losses[-10:])
    print(f"{name}: mean loss {first:.3f} over the first ten steps, {last:.3f} over the last ten")
    for line in lines:
        if "validation/accuracy" in line:
            print(f"  step {line['step']}: held-out accuracy {line['validation/accuracy']:.3f}")


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds nq_open/ and parquet/c4/")
    parser.add_argument("--tasks", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    args = parser.parse_args()
    questions = args.data / "nq_open" / "NQ-open.dev.jsonl"
    held_out = args.data / "nq_open" / "NQ-open.efficientqa.dev.1.1.jsonl"

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tasks = {
            "kinds": [
                "--task=text2text",
                f"--data=train={write_kinds(questions, scratch / 'train.tsv')}",
                f"--data=validation={write_kinds(held_out, scratch / 'held-out.tsv', HELD_OUT)}",
            ],
            "qa": ["--task=nq_open", f"--data={questions}"],
            "spans": ["--task=span-corruption", f"--data={args.data}/parquet/c4/c4-train-*"],
        }
        for name in args.tasks:
            shape = ["--inputs-length=128", "--targets-length=32", "--batch-size=4"]
            places = [f"--cache-dir={scratch}/caches", f"--run-dir={scratch / name}"]
            run = [f"--model={MODELS[name]}", f"--steps={args.steps}", "--log-every=1"]
            measure([args.tpuft, "train", *tasks[name], *shape, *places, *run])
            report(name, scratch / name)


if __name__ == "__main__":
    main()
