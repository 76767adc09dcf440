# /// script
# requires-python = ">=3.11"
# dependencies = ["litdata==0.2.76", "numpy==2.4.6", "pyarrow==27.0.0", "torch==2.16.0"]
# ///
"""Times the infeed beside litdata's pre-packed reader, and span corruption beside plain rows.

Everything is pinned to one core and reads from the page cache. The caches come from a TSV shaped
like BoolQ, packed at (512, 32), and are many times what the infeed holds in memory, so every block
is checked and decoded in every epoch. Rates count real tokens, not padding.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import boolq_like
from measure import ROOT, build_bench, measure

PEER = ROOT / "benches" / "peers" / "litdata_reader.py"
PLAIN, SPANS, LITDATA = "zstd", "span corruption, zstd", "litdata, uncompressed"


def build_caches(tpuft: Path, data: Path, size: int, scratch: Path) -> None:
    """Builds the caches `zstd`, `none` and `spans`, and litdata's copy of the first."""
    lines = boolq_like.rows(data, size)
    boolq_like.write(scratch / "train.tsv", lines, size)
    (scratch / "train.txt").write_bytes((scratch / "train.tsv").read_bytes().replace(b"\t", b" "))
    build: list[str | Path] = [tpuft, "cache-tasks", "--json", "--cache-dir", scratch]
    build += ["--inputs-length", "512"]
    spans = ["--task", "span-corruption", "--name", "spans"]
    measure([*build, *spans, "--data", scratch / "train.txt"])
    for compression in ("none", "zstd"):
        pairs = ["--task", "text2text", "--targets-length", "32", "--compression", compression]
        built = measure([*build, *pairs, "--name", compression, "--data", scratch / "train.tsv"])
    location = json.loads(built.stdout)["location"]
    measure([sys.executable, PEER, "write", location, scratch / "litdata"])


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds boolq/train.jsonl")
    parser.add_argument("--megabytes", type=int, default=200, help="the size of the TSV")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    parser.add_argument("--bench", type=Path, help="benches/infeed.rs, if it is built already")
    args = parser.parse_args()

    bench = args.bench or build_bench("infeed")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        build_caches(args.tpuft, args.data, args.megabytes * 10**6, scratch)
        os.sync()
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        commands: dict[str, list[str | Path]] = {
            LITDATA: [sys.executable, PEER, "read", scratch / "litdata", "8"],
            PLAIN: [bench, scratch, "zstd", "8", "0", "2"],
            "zstd, through a worker": [bench, scratch, "zstd", "8", "1", "2"],
            "zstd, batches of 256": [bench, scratch, "zstd", "256", "0", "2"],
            "uncompressed": [bench, scratch, "none", "8", "0", "2"],
            SPANS: [bench, scratch, "spans", "8", "0", "2"],
        }
        runs = [
            {name: json.loads(measure(command).stdout) for name, command in commands.items()}
            for _ in range(args.runs)
        ]

    def median(name: str, figure: str = "tokens_per_second") -> float:
        return float(statistics.median(run[name][figure] for run in runs))

    print(f"batches of 8 rows on one core, median of {args.runs}")
    for name in commands:
        print(
            f"{name:24}{median(name) / 1e6:6.0f} M tokens/s {median(name) / median(LITDATA):5.1f}x "
            f"litdata, first batch in {1000 * median(name, 'first_batch_seconds'):.0f} ms"
        )
    print(f"span corruption takes {median(PLAIN) / median(SPANS):.2f}x the time per token")


if __name__ == "__main__":
    main()
