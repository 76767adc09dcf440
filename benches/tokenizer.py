# /// script
# requires-python = ">=3.11"
# dependencies = []
# ///
"""Times T5 tokenization of non-repeating prose on one thread, beside sentencepiece.

Each run is a fresh process that makes one pass, so the word cache starts cold. Loading the model is
left out on both sides. The ids must equal those of sentencepiece 0.2.1, which seqio uses. Release
0.2.3 is faster and breaks some ties the other way, so it is timed too, and its differences counted.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import prose
from measure import ROOT, build_bench, measure

EXACT, NEWEST = "0.2.1", "0.2.3"


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds text/ and boolq/")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--bench", type=Path, help="benches/tokenizer.rs, if it is built already")
    args = parser.parse_args()

    bench = args.bench or build_bench("tokenizer")
    peer = ROOT / "benches" / "peers" / "sentencepiece_encode.py"
    seconds: dict[str, list[float]] = {name: [] for name in ("tpuft", EXACT, NEWEST)}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        texts = scratch / "texts"
        megabytes = texts.write_bytes("\n".join(prose.paragraphs(args.data)).encode()) / 1e6
        for _ in range(args.runs):
            ours = json.loads(
                measure([bench, "google-t5/t5-small", texts, scratch / "tpuft"]).stdout
            )
            seconds["tpuft"].append(ours["seconds"])
            for version in (EXACT, NEWEST):
                python = ["uv", "run", "--no-project", "--with", f"sentencepiece=={version}"]
                run = measure([*python, peer, ours["model_file"], texts, scratch / version])
                seconds[version].append(json.loads(run.stdout)["seconds"])
        ids = {name: (scratch / name).read_text().splitlines() for name in seconds}

    rates = {name: megabytes / statistics.median(times) for name, times in seconds.items()}
    print(f"{megabytes:.1f} MB in {len(ids['tpuft'])} texts, median of {args.runs}")
    print(f"tpuft               {rates['tpuft']:6.1f} MB/s, loaded in {ours['load_seconds']:.3f} s")
    for version in (EXACT, NEWEST):
        differing = sum(a != b for a, b in zip(ids["tpuft"], ids[version], strict=True))
        print(
            f"sentencepiece {version} {rates[version]:6.1f} MB/s: tpuft is "
            f"{rates['tpuft'] / rates[version]:.1f}x as fast, and {differing} texts differ"
        )
    if ids["tpuft"] != ids[EXACT]:
        sys.exit(f"the ids are not those of sentencepiece {EXACT}")


if __name__ == "__main__":
    main()
