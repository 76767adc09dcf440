# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "apache-beam==2.78.0",
#     "numpy==2.4.6",
#     "sentencepiece==0.2.1",
#     "seqio==0.0.20",
#     "tensorflow==2.22.0",
# ]
# ///
"""Times `tpuft cache-tasks` beside seqio's `cache_tasks` on one TSV, and sizes up BoolQ's cache.

Both are timed as whole processes, from the same file and SentencePiece model. tpuft gives the
median of five builds, each in an empty folder, and seqio one run. seqio does not pack.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import boolq_like
from measure import ROOT, Run, measure

# TensorFlow and Beam look for cloud credentials unless there is no network.
OFFLINE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def tokens(split: dict[str, Any]) -> int:
    """Counts the real tokens in a split of tpuft's summary."""
    return sum(feature["tokens"] for feature in split["features"].values())


def boolq(tpuft: Path, data: Path, scratch: Path) -> Path:
    """Prints the rows and bytes of BoolQ's cache, and returns its tokenizer file."""
    lengths = ["--inputs-length", "512", "--targets-length", "32"]
    places: list[str | Path] = ["--data-dir", data / "boolq", "--cache-dir", scratch]
    run = measure([tpuft, "cache-tasks", "--task", "boolq", *places, *lengths, "--json"])
    summary = json.loads(run.stdout)
    train = summary["splits"]["train"]
    bound = -(-train["features"]["inputs"]["tokens"] // 512)
    print(
        f"BoolQ train at (512, 32): {train['rows']} rows (lower bound {bound}), "
        f"{train['bytes'] / tokens(train):.3f} bytes per token"
    )
    return Path(summary["location"]) / "spiece.model"


def seqio(tsv: Path, spiece: Path, out: Path) -> Run:
    """Runs seqio's own script on Beam's local runner."""
    script = [sys.executable, "-m", "seqio.scripts.cache_tasks_main", "--tasks=tsv"]
    flags = [
        "--module_import=seqio_tsv_task",
        f"--output_cache_dir={out}",
        "--pipeline_options=--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner",
    ]
    peers = ROOT / "benches" / "peers"
    names = {"BENCH_TSV": str(tsv), "BENCH_SPIECE": str(spiece), "PYTHONPATH": str(peers)}
    return measure([*OFFLINE, *script, *flags], os.environ | names)


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds boolq/train.jsonl")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--tpuft", type=Path, default=ROOT / "target" / "release" / "tpuft")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        spiece = boolq(args.tpuft, args.data, scratch)
        tsv, size = scratch / "train.tsv", args.megabytes * 10**6
        boolq_like.write(tsv, boolq_like.rows(args.data, size), size)
        os.sync()

        build = [args.tpuft, "cache-tasks", "--task", "text2text", "--data", tsv, "--json"]
        ours = sorted(measure([*build, "--cache-dir", scratch / str(n)]) for n in range(5))[2]
        train = json.loads(ours.stdout)["splits"]["train"]
        print(f"{args.megabytes} MB, {train['examples']} examples")
        print(f"tpuft {ours} {train['bytes'] / tokens(train):.2f} bytes per token", flush=True)

        theirs = seqio(tsv, spiece, scratch / "seqio")
        out = scratch / "seqio" / "tsv"
        stats = json.loads((out / "stats.train.json").read_text())
        if stats["examples"] != train["examples"]:
            sys.exit(f"seqio cached {stats['examples']} examples")
        stored = sum(shard.stat().st_size for shard in out.glob("train.tfrecord*"))
        print(f"seqio {theirs} {stored / tokens(train):.2f} bytes per token")
        print(
            f"tpuft is {theirs.seconds / ours.seconds:.0f}x as fast, "
            f"and {theirs.cpu_seconds / ours.cpu_seconds:.0f}x by CPU time"
        )


if __name__ == "__main__":
    main()
