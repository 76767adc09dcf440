"""Large files.

Each generated file is sorted by label, the worst case for a shuffle. It is built once, and then fed
for one epoch, which also finds the most uneven run of 2,000 consecutive examples. The largest size
needs about twice its bytes of free disk, in `TMPDIR`.
"""

import shutil

from suite.bench import Bench, Figures
from suite.measure import measure
from suite.sheet import Sheet, target

NEEDS = ["text|boolq"]


def run(bench: Bench) -> Figures:
    """Measures."""
    sizes, caches = [], bench.scratch / "scale"
    for megabytes in bench.size([60, 600, 6000], [4]):
        tsv = bench.tsv(megabytes, sort=True)
        build = bench.tpuft("cache-tasks", "--task=text2text", "--data", tsv, "--cache-dir", caches)
        fed = measure([bench.program("epoch"), caches, "text2text"])
        mix = {key: fed.json()[key] for key in ("share", "lowest_share", "highest_share")}
        sizes.append({"megabytes": megabytes, "build": build.cost(), "infeed": fed.cost()} | mix)
        tsv.unlink()
        shutil.rmtree(caches)
    return {"corpus": bench.generated_from, "sizes": sizes}


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows, peak, drift = [], 0.0, 0.0
    for size in figures["sizes"]:
        costs = [size[part][key] for part in ("build", "infeed") for key in ("seconds", "peak_mib")]
        share, low, high = size["share"], size["lowest_share"], size["highest_share"]
        rows.append([size["megabytes"], *costs, f"{share:.1%}", f"{low:.1%} to {high:.1%}"])
        peak, drift = max(peak, *costs[1::2]), max(drift, share - low, high - share)
    header = [f"MB generated from {figures['corpus']}", "Build, s", "Peak MiB", "Epoch, s"]
    sheet.table([*header, "Peak MiB", "True in the file", "True in any 2,000"], rows)
    memory = target("Memory under 512 MiB", peak < 512)
    sheet.text(f"{memory}. {target('Labels within 10 points of their share', drift <= 0.1)}.")
