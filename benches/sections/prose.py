"""Caching prose.

The same prose as a two-column TSV, with each paragraph as the inputs. tpuft is timed as a whole
process, which reads, tokenizes, shuffles, packs, compresses and writes. sentencepiece 0.2.3 is
timed on its encoding alone. Rows are long enough for nearly every paragraph. The medians are of
three runs.
"""

import shutil

from suite.bench import T5, Bench, Figures
from suite.measure import measure, medians, one_core, two_core_gain
from suite.peers import peer
from suite.sheet import Sheet, at_least, target, times

NEEDS = ["text"]


def run(bench: Bench) -> Figures:
    """Measures."""
    tsv, caches = bench.scratch / "prose.tsv", bench.scratch / "prose"
    tsv.write_text("".join(f"{text}\tTrue\n" for text in bench.paragraphs), encoding="utf-8")
    flags = ["--task=text2text", f"--data={tsv}", f"--cache-dir={caches}", "--quotes=literal"]
    flags += ["--inputs-length=1024", "--targets-length=64"]
    encode = [*peer("sentencepiece_encode"), bench.tokenizer_file(T5), bench.prose, "/dev/null"]

    def build(threads: int) -> float:
        seconds = bench.tpuft("cache-tasks", *flags, f"--threads={threads}").seconds
        shutil.rmtree(caches)
        return seconds

    def once() -> Figures:
        with one_core():
            alone = {"one": build(1), "sentencepiece": measure(encode).json()["seconds"]}
        return alone | {"two": build(2), "loop_gain": two_core_gain()}

    figures = medians([once() for _ in range(bench.size(3, 1))])
    return figures | {"megabytes": bench.prose.stat().st_size / 1e6}


def two_threads(gain: float, loop_gain: float) -> str:
    """Writes the target for a second thread."""
    wanted = f"1.6x, or the {times(loop_gain)} of a plain loop"
    return target(wanted, gain >= min(1.6, loop_gain))


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    size, one, two, theirs = (figures[k] for k in ("megabytes", "one", "two", "sentencepiece"))
    gain = [f"{times(one / two)} one thread", two_threads(one / two, figures["loop_gain"])]
    rows = [
        ["sentencepiece, tokenizing alone", size / theirs],
        ["`cache-tasks --threads 1`, on one core", size / one, *at_least(theirs / one, 3)],
        ["`cache-tasks --threads 2`", size / two, *gain],
    ]
    sheet.table(["", "MB/s", "Ratio", "Target"], rows)
    sheet.headline("Building a cache", "sentencepiece's tokenizing alone", theirs / one)
