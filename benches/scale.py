# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6"]
# ///
"""Shows how time and memory grow with the size of a TSV, in the build and in the infeed.

Each file is sorted by label, the worst case for a shuffle. It is built once, and then fed for one
epoch by `benches/epoch.rs`, which also finds the worst mix of labels in any 2,000 consecutive
examples. The largest size needs about twice its bytes of free disk, in TMPDIR.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import boolq_like
from measure import ROOT, build_bench, measure


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds boolq/train.jsonl")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[60, 600, 6000])
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    parser.add_argument("--epoch", type=Path, help="benches/epoch.rs, if it is built already")
    args = parser.parse_args()

    epoch = args.epoch or build_bench("epoch")
    lines = boolq_like.rows(args.data, max(args.megabytes) * 10**6)
    for megabytes in args.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            tsv = Path(scratch) / "train.tsv"
            boolq_like.write(tsv, lines, megabytes * 10**6, sort=True)
            os.sync()
            places: list[str | Path] = ["--data", tsv, "--cache-dir", scratch]
            build = measure([args.tpuft, "cache-tasks", "--task", "text2text", *places])
            fed = measure([epoch, scratch, "text2text"])
        mix = json.loads(fed.stdout)
        print(f"{megabytes:5} MB  build  {build} {megabytes / build.seconds:6.0f} MB/s")
        print(f"{megabytes:5} MB  infeed {fed} {megabytes / fed.seconds:6.0f} MB/s")
        print(
            f"{megabytes:5} MB  {mix['share']:.1%} True; any {mix['window']} consecutive examples "
            f"are {mix['lowest_share']:.1%} to {mix['highest_share']:.1%} True",
            flush=True,
        )


if __name__ == "__main__":
    main()
