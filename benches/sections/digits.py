"""Spoken digits.

`conformer-tiny` from random weights, trained on recordings 5 to 49 of each digit and speaker, and
scored on recordings 0 to 4 by greedy decoding.
"""

from suite.bench import Bench, Figures
from suite.sheet import Sheet, target
from suite.training import show_scores, train

from sections.speech import manifest

NEEDS = ["digits"]
FLAGS = "--batch-size 16 --steps 2000 --warmup-steps 337"


def run(bench: Bench) -> Figures:
    """Trains."""
    splits = {"train": range(5, bench.size(50, 6)), "validation": range(bench.size(5, 1))}
    data = [f"--data={split}={manifest(bench, takes)}" for split, takes in splits.items()]
    flags = bench.size(FLAGS, "--length-buckets 1 --steps 1")
    return train(bench, "digits", ["--task=speech", *data], flags)


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    show_scores(figures, sheet)
    sheet.text(target("A word error rate of at most 0.1", figures["after"]["wer"] <= 0.1) + ".")
