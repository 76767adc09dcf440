"""Shakespeare.

distilgpt2 on Tiny Shakespeare, scored on the last twentieth, which is held out.
"""

from suite.bench import GPT2, Bench, Figures
from suite.sheet import Sheet
from suite.training import show_scores, train

NEEDS = ["shakespeare"]
FLAGS = "--validation-share 0.05 --targets-length 256 --batch-size 4 --steps 60"


def run(bench: Bench) -> Figures:
    """Trains."""
    task = ["--task=lm", f"--data={bench.corpus('shakespeare')}", f"--model={bench.model(GPT2)}"]
    return train(bench, "shakespeare", task, bench.size(FLAGS, "--validation-share 0.01 --steps 1"))


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    show_scores(figures, sheet)
