"""The infeed.

Shuffled int32 batches of 8 x (512, 32), from the page cache, counting real tokens. Everything runs
on one core, but for the row that says two threads. The caches are many times what the infeed holds
in memory, so tpuft checks and decodes every block in every epoch, and fills eight features. The
peers marked as pre-packed get tpuft's rows uncompressed, and give six. seqio's cache holds the
file's first 4 MB. grain and seqio run once; the other figures are medians of three.
"""

from pathlib import Path

from suite import rows, seqio_cache
from suite.bench import BOOLQ_SHAPE, Bench, Figures
from suite.measure import OFFLINE, measure, medians, one_core, two_core_gain
from suite.peers import peer
from suite.sheet import Sheet, at_least, number, target, times

from sections.prose import two_threads

NEEDS = ["text|boolq"]
# Each peer's name on the page, the cache of tpuft's that it is held against, and the target.
PEERS = {
    "numpy": ("NumPy 2.4 gather from a mapped array, pre-packed", "none", 0.8),
    "litdata": ("litdata 0.2.76, pre-packed", "zstd", 4),
    "datasets": ("datasets 5.2, pre-packed", "zstd", None),
    "grain": ("grain 0.2.18, pre-packed", "zstd", None),
    "grain-packing": ("grain 0.2.18, packing first-fit", "zstd", 100),
    "seqio": ("seqio 0.0.20, cached, packing", "zstd", 200),
}


def run(bench: Bench) -> Figures:
    """Measures."""
    tsv, packed, copies = rows.source(bench), rows.packed(bench), bench.scratch / "readers"
    bench.cache("none", tsv, *BOOLQ_SHAPE, "--compression=none")
    (text := bench.scratch / "spans.txt").write_bytes(tsv.read_bytes().replace(b"\t", b" "))
    spans = ["--task=span-corruption", "--name=spans", "--inputs-length=512", f"--data={text}"]
    bench.tpuft("cache-tasks", *spans)
    measure([*peer("array_readers"), "write", packed, copies])
    head = bench.tsv(bench.size(4, 1))
    seqio_cache.build(bench, head, copies)

    def ours(cache: str, threads: int = 0) -> list[str | Path]:
        return [bench.program("infeed"), bench.scratch / "caches", cache, "8", str(threads), "4"]

    def reader(name: str) -> list[str | Path]:
        return [*peer("array_readers"), name, packed, copies]

    quick = {cache: ours(cache) for cache in ("none", "zstd", "spans")}
    quick |= {name: reader(name) for name in ("numpy", "datasets")}
    quick["litdata"] = rows.litdata(bench)

    def once() -> Figures:
        with one_core():
            alone = {name: measure(command).json() for name, command in quick.items()}
        return alone | {"two": measure(ours("zstd", 2)).json(), "loop_gain": two_core_gain()}

    figures = medians([once() for _ in range(bench.size(3, 1))])
    flags = ["--task=zstd", "--only=infeed", "--threads=1", "--batch-size=64"]
    variables = seqio_cache.variables(bench, head)
    with one_core():
        figures |= {name: measure(reader(name)).json() for name in ("grain", "grain-packing")}
        figures["seqio"] = measure([*OFFLINE, *peer("seqio_tsv_task"), copies], variables).json()
        report = bench.tpuft("bench", *flags).json()
    appetite = next(tpu for tpu in report["appetites"] if tpu["target"] == "v6e-8")
    return figures | {
        "corpus": f"{tsv.stat().st_size / 1e6:.0f} MB generated from {bench.generated_from}",
        "supply": report["infeed"]["tokens_per_second"],
        "appetite": appetite["tokens_per_second"],
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""

    def rate(name: str) -> float:
        return float(figures[name]["tokens_per_second"])

    def row(label: str, name: str, *more: str) -> list[str | float]:
        return [label, rate(name) / 1e6, 1e3 * figures[name]["first_batch_seconds"], *more]

    gain, cost = rate("two") / rate("zstd"), rate("zstd") / rate("spans")
    is_prompt = figures["zstd"]["first_batch_seconds"] < 0.1
    second = f"{times(gain)} one thread", two_threads(gain, figures["loop_gain"])
    spans = f"{times(cost)} the time per token", target("at most 1.5x", cost <= 1.5)
    cells = [
        row("tpuft, uncompressed", "none"),
        row("tpuft, zstd", "zstd", "", target("first batch under 100 ms", is_prompt)),
        row("tpuft, zstd, two threads", "two", *second),
        row("tpuft, zstd, span corruption", "spans", *spans),
    ]
    for name, (label, cache, least) in PEERS.items():
        ratio, wanted = at_least(rate(cache) / rate(name), least)
        kind = "uncompressed" if cache == "none" else cache
        cells.append(row(label, name, f"{kind} is {ratio}", wanted))
    sheet.table([figures["corpus"], "M tokens/s", "First batch, ms", "Ratio", "Target"], cells)
    sheet.headline("Infeed, uncompressed", "a bare NumPy gather", rate("none") / rate("numpy"))
    for name in ("litdata", "datasets", "grain", "grain-packing", "seqio"):
        words = PEERS[name][0].split(", ")
        sheet.headline(
            "Infeed, zstd", f"{words[0].split()[0]}, {words[-1]}", rate("zstd") / rate(name)
        )

    supply, appetite = figures["supply"], figures["appetite"]
    headroom, wanted = at_least(supply / appetite, 5)
    sheet.text(
        f"A `v6e-8` that trained t5-small at its peak FLOP/s would take an estimated "
        f"{number(appetite / 1e6)} M tokens a second. For its batch of 64 rows, `tpuft bench` "
        f"measures {number(supply / 1e6)} M from zstd on one core: a headroom of {headroom} "
        f"(target {wanted})."
    )
