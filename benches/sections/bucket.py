"""Streaming from a bucket.

The cache lies in the test server, which adds 100 ms to every request and shares the machine's
cores. `tpuft bench --step-time 20ms` takes batches of 256 x (512, 32) from it. The first batch
counts from before the cache is opened. A seek is a whole `tpuft inspect --batches` process for one
batch, on a local copy of the cache; it is the median of five.
"""

import statistics

from suite import server
from suite.bench import BOOLQ_SHAPE, Bench, Figures
from suite.sheet import Sheet, target

NEEDS = ["text|boolq"]
IN_BUCKET = True


def run(bench: Bench) -> Figures:
    """Measures."""
    tsv, remote = bench.tsv(bench.size(400, 2)), f"--cache-dir={server.BUCKET}/caches"
    bench.cache("rows", tsv, *BOOLQ_SHAPE)

    def seek(step: int) -> float:
        flags = ["--task=rows", "--batch-size=8", f"--batches={step}..{step + 1}"]
        return statistics.median(bench.tpuft("inspect", *flags).seconds for _ in range(5))

    seeks = {"start_seconds": seek(0), "seek_seconds": seek(1_000_000)}
    size = bench.cache("rows", tsv, *BOOLQ_SHAPE, remote)["splits"]["train"]["bytes"]
    # The server keeps what it has served once in memory, and is slow until then.
    bench.tpuft("inspect", "--task=rows", remote, "--verify")
    server.set_conditions(latency=0.1)
    flags = ["--task=rows", "--step-time=20ms", "--batch-size=256", "--threads=1"]
    timed = bench.tpuft("bench", remote, *flags, f"--seconds={bench.size(10, 1)}")
    report = timed.json()
    return seeks | {
        "corpus": bench.generated_from,
        "megabytes": size / 1e6,
        "wait": report["infeed_wait"],
        "steps": report["together"]["steps"],
        "headroom": report["headroom"],
        "first_batch_seconds": report["infeed"]["first_batch_seconds"],
        "peak_mib": timed.peak_mib,
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    wait, first, peak = figures["wait"], figures["first_batch_seconds"], figures["peak_mib"]
    seek = 1e3 * figures["seek_seconds"]
    rows = [
        [f"Wait over {figures['steps']} steps", f"{wait:.2%}", target("under 1%", wait < 0.01)],
        ["Batches that it could make in a step", figures["headroom"]],
        ["First batch, s", first, target("under 2", first < 2)],
        ["Peak MiB", peak, target("under 512", peak < 512)],
        ["Step 0 from disk, ms", 1e3 * figures["start_seconds"]],
        ["Step 1,000,000 from disk, ms", seek, target("under 100", seek < 100)],
    ]
    subject = f"{figures['megabytes']:.0f} MB of shards, generated from {figures['corpus']}"
    sheet.table([subject, "tpuft", "Target"], rows)
