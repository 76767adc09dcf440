"""Caching speech.

The spoken digits are WAV files at 8 kHz, which both sides resample to 16 kHz and turn into the same
80 log-mel bins. tpuft is timed as a whole process, which also buckets, compresses and writes, and
gives the median of three. librosa 0.11 only computes the features, once, and its import and first
clip are left out.
"""

import shutil
import statistics
import sys
import wave
from pathlib import Path

from suite.bench import Bench, Figures
from suite.measure import measure, one_core
from suite.peers import peer
from suite.sheet import Sheet, at_least, number, target

NEEDS = ["digits"]
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def manifest(bench: Bench, takes: range) -> Path:
    """Lists the files named `DIGIT_SPEAKER_TAKE.wav` as TensorFlowASR would."""
    lines = ["PATH\tDURATION\tTRANSCRIPT\n"]
    for path in sorted(bench.corpus("digits").glob("*.wav")):
        digit, _, take = path.stem.split("_")
        if int(take) in takes:
            with wave.open(str(path)) as clip:
                seconds = clip.getnframes() / clip.getframerate()
            lines.append(f"{path}\t{seconds:.3f}\t{WORDS[int(digit)]}\n")
    (file := bench.scratch / f"digits-{takes.start}-{takes.stop}.tsv").write_text("".join(lines))
    return file


def run(bench: Bench) -> Figures:
    """Measures."""
    clips, caches = manifest(bench, range(bench.size(50, 1))), bench.scratch / "speech"
    task = ["--task=speech", f"--cache-dir={caches}"]

    def build() -> float:
        shutil.rmtree(caches, ignore_errors=True)
        return bench.tpuft("cache-tasks", *task, f"--data={clips}").seconds

    librosa = [*peer("librosa_features"), clips]
    with one_core():
        one = statistics.median(build() for _ in range(3))
        theirs: Figures = measure(librosa).json()
    every = statistics.median(build() for _ in range(3))
    train = bench.tpuft("inspect", *task).json()["splits"]["train"]
    frames = train["features"]["inputs"]
    if abs(frames["tokens"] - theirs.pop("frames")) > train["examples"] / 100:
        sys.exit("librosa made another number of frames")
    fed = bench.tpuft("bench", *task, "--only=infeed", "--threads=1", "--seconds=0.2").json()
    return theirs | {
        "one": one,
        "all": every,
        "clips": train["examples"],
        "padding": 1 - frames["fill"],
        "first_batch_seconds": fed["infeed"]["first_batch_seconds"],
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    one, plain, tuned = figures["one"], figures["plain"], figures["tuned"]
    rows = [
        ["tpuft, all cores", figures["all"]],
        ["tpuft, one core", one],
        ["librosa's `melspectrogram`, one core", plain, *at_least(plain / one, 3)],
        ["librosa with its filters built once, one core", tuned, *at_least(tuned / one, 3)],
    ]
    sheet.table([f"{figures['clips']:,} clips", "Seconds", "tpuft on one core is", "Target"], rows)
    first, padding = 1e3 * figures["first_batch_seconds"], figures["padding"]
    sheet.text(
        f"The first batch arrives after {number(first)} ms ({target('under 100', first < 100)}), "
        f"and {padding:.1%} of the frames are padding ({target('under 20%', padding < 0.2)})."
    )
    sheet.headline("Caching speech", "librosa, filters built once", tuned / one)
