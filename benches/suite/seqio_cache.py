"""Builds seqio's cache of a two-column file, with seqio's own script on Beam's local runner."""

from pathlib import Path

from suite.bench import T5, Bench
from suite.measure import OFFLINE, Run, measure
from suite.peers import PEERS, peer


def variables(bench: Bench, tsv: Path) -> dict[str, str]:
    """Returns what `peers/seqio_tsv_task.py` is configured by."""
    spiece = bench.tokenizer_file(T5)
    return {"BENCH_TSV": str(tsv), "BENCH_SPIECE": str(spiece), "PYTHONPATH": str(PEERS)}


def build(bench: Bench, tsv: Path, out: Path) -> Run:
    """Leaves the cache in `out / "tsv"`."""
    script = [peer("seqio_tsv_task")[0], "-m", "seqio.scripts.cache_tasks_main", "--tasks=tsv"]
    flags = [
        "--module_import=seqio_tsv_task",
        f"--output_cache_dir={out}",
        "--pipeline_options=--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner",
    ]
    return measure([*OFFLINE, *script, *flags], variables(bench, tsv))
