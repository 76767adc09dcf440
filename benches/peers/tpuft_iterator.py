"""tpuft's own Python iterator, timed as its peers are. Run as `tpuft_iterator.py ROWS CACHES`."""

import sys
from pathlib import Path

import tpuft
from reading import BATCH_SIZE, mean_tokens, report

if __name__ == "__main__":
    report(
        lambda: tpuft.Infeed("zstd", cache_dir=sys.argv[2], batch_size=BATCH_SIZE, threads=0),
        mean_tokens(Path(sys.argv[1])),
    )
