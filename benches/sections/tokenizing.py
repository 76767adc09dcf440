"""Tokenizing.

Each run is a fresh process on one core that makes one pass, so word caches start cold. Loading the
vocabulary is left out. The medians are of three runs. tpuft's ids must equal those of the
reference: sentencepiece 0.2.1, which seqio uses, and tokenizers. sentencepiece 0.2.3 breaks some
ties the other way.
"""

import sys
from pathlib import Path

from suite.bench import GPT2, T5, Bench, Figures
from suite.measure import measure, medians, one_core
from suite.peers import environment, peer
from suite.sheet import Sheet, at_least

NEEDS = ["text"]
# For each vocabulary, the peers and the ratio to reach. The first is the reference.
PEERS: dict[str, dict[str, float | None]] = {
    "T5": {"sentencepiece 0.2.1": 5, "sentencepiece 0.2.3": 5},
    "GPT-2": {"tokenizers 1.0": 0.9, "fastokens 0.3.5": None, "gigatoken 0.10": None},
}


def command(bench: Bench, name: str) -> list[str | Path]:
    """Returns the program that encodes with a library."""
    library, _, version = name.partition(" ")
    if library == "tpuft":
        return [bench.program("tokenizer")]
    if library == "sentencepiece":
        return [environment([f"{library}=={version}"]), peer("sentencepiece_encode")[1]]
    return [*peer("json_tokenizers"), library]


def run(bench: Bench) -> Figures:
    """Measures."""
    megabytes = bench.prose.stat().st_size / 1e6
    figures = {"corpus": bench.prose_name, "megabytes": megabytes, "texts": len(bench.paragraphs)}
    for (family, peers), model in zip(PEERS.items(), (T5, GPT2), strict=True):
        files = bench.tokenizer_file(model), bench.prose
        lines = {n: [*command(bench, n), *files, bench.scratch / n] for n in ("tpuft", *peers)}
        with one_core():
            runs = range(bench.size(3, 1))
            timed = medians([{n: measure(lines[n]).json() for n in lines} for _ in runs])
        ours = (bench.scratch / "tpuft").read_text().splitlines()
        for name in lines:
            theirs = (bench.scratch / name).read_text().splitlines()
            timed[name]["differing"] = sum(a != b for a, b in zip(ours, theirs, strict=True))
        if timed[reference := next(iter(peers))]["differing"]:
            sys.exit(f"the ids are not those of {reference}")
        figures[family] = timed
    return figures


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    size = figures["megabytes"]
    sheet.text(f"The prose is {figures['corpus']}: {size:.1f} MB in {figures['texts']:,} texts.")
    rows = []
    for family, peers in PEERS.items():
        ours = figures[family]["tpuft"]["seconds"]
        rows.append([family, "tpuft", size / ours])
        for name, least in peers.items():
            seconds, differing = (figures[family][name][key] for key in ("seconds", "differing"))
            rows.append(["", name, size / seconds, differing, *at_least(seconds / ours, least)])
            if name not in ("sentencepiece 0.2.1", "fastokens 0.3.5"):
                sheet.headline(f"Tokenizing for {family}", name, seconds / ours)
    sheet.table(["Vocabulary", "Tool", "MB/s", "Texts that differ", "tpuft is", "Target"], rows)
