"""BoolQ.

t5-small on all of BoolQ at (512, 32), scored on the 3,270 validation examples by greedy decoding.
Always answering True is right 62.2% of the time. With `--truncate tail`, transformers gives the
untrained model a loss of 0.2211, and 2,151 right answers (0.6578).
"""

from suite.bench import BOOLQ_SHAPE, T5, Bench, Figures
from suite.sheet import Sheet
from suite.training import show_scores, train

NEEDS = ["boolq"]
FLAGS = "--truncate tail --batch-size 4 --steps 100"


def run(bench: Bench) -> Figures:
    """Trains."""
    data = bench.size(f"--data-dir={bench.corpus('boolq')}", "--sample")
    task = ["--task=boolq", data, f"--model={bench.model(T5)}", *BOOLQ_SHAPE]
    return train(bench, "boolq", task, bench.size(FLAGS, "--steps 1"))


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    show_scores(figures, sheet)
