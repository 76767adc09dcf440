"""Caching speech.

The spoken digits are WAV files at 8 kHz, which both sides resample to 16 kHz and turn into the same
80 log-mel bins. tpuft is timed as a whole process, which also buckets, compresses and writes, and
gives the median of three. librosa 0.11 only computes the features, once, and its import and first
clip are left out. Padding is counted in the batches that the infeed gives from recordings 5 to 49.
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
BATCH_SIZES = [8, 16, 32]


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
    bench.tpuft("cache-tasks", *task, f"--data={manifest(bench, range(5, bench.size(50, 6)))}")
    infeed = ["bench", *task, "--only=infeed", "--threads=1", "--seconds=0.5"]
    fed = [bench.tpuft(*infeed, f"--batch-size={rows}").json() for rows in BATCH_SIZES]
    return theirs | {
        "one": one,
        "all": every,
        "clips": train["examples"],
        "padding": [round(1 - report["flops"]["encoder"]["fill"], 4) for report in fed],
        "first_batch_seconds": max(report["infeed"]["first_batch_seconds"] for report in fed),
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
    first = 1e3 * figures["first_batch_seconds"]
    sheet.text(f"The first batch comes in {number(first)} ms ({target('under 100', first < 100)}).")
    shares = [f"{share:.1%}" for share in figures["padding"]]
    sheet.table(
        ["Clips in a batch", *map(str, BATCH_SIZES), "Target"],
        [["Frames that are padding", *shares, target("under 20%", max(figures["padding"]) < 0.2)]],
    )
    sheet.headline("Caching speech", "librosa, filters built once", tuned / one)
