# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "pyarrow==27.0.0"]
# ///
"""Runs tpuft beside its peers, and writes docs/benchmarks.md and its chart.

    uv run benches/run.py --text my-corpus/            # every section that has the data it needs
    uv run benches/run.py infeed --boolq boolq/        # one section
    uv run benches/run.py --page                       # only write the page again

Each section replaces its own entry in benches/results.json.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from sections import SECTIONS
from suite import page, server
from suite.bench import CORPORA, Bench
from suite.measure import ROOT, commit, hardware

RESULTS = ROOT / "benches" / "results.json"


def arguments() -> argparse.Namespace:
    """Parses the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    for name, meaning in CORPORA.items():
        parser.add_argument(f"--{name}", type=Path, metavar="PATH", action="append", help=meaning)
    parser.add_argument("--text-name", help="what the page calls the --text")
    parser.add_argument("--built", type=Path, help="a target/release that is up to date")
    parser.add_argument("--wheel", type=Path, help="tpuft's wheel, if it is built already")
    parser.add_argument("--smoke", action="store_true", help="use tiny sizes, and store nothing")
    parser.add_argument("--page", action="store_true", help="run nothing")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section {min(unknown)}; there are {', '.join(SECTIONS)}")
    for path in (path for name in CORPORA for path in getattr(args, name) or []):
        if not path.exists():
            parser.error(f"{path} does not exist")
    return args


def run(name: str, bench: Bench) -> None:
    """Runs one section, shows its figures, and stores them."""
    section = SECTIONS[name]
    if getattr(section, "IN_BUCKET", False) and not bench.args.inside:
        return server.enter(name, bench)
    print(f"== {name}", file=sys.stderr, flush=True)
    record = {"commit": commit(), "hardware": hardware(), "figures": section.run(bench)}
    print(page.sheet(section, record).markdown(), flush=True)
    if not bench.args.smoke:
        results = json.loads(RESULTS.read_text()) | {name: record}
        RESULTS.write_text(json.dumps(page.rounded(results), indent=1, sort_keys=True) + "\n")


def main() -> None:
    """Runs the sections, and writes the page."""
    args = arguments()
    names = [args.inside] if args.inside else args.sections or list(SECTIONS)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        lacks = {name: bench.lacks(SECTIONS[name].NEEDS) for name in names if not args.page}
        refusals = [f"{name} needs {flag}" for name, flag in lacks.items() if flag]
        if refusals and (args.sections or bench.lacks(["text|boolq"])):
            sys.exit(f"{'; '.join(refusals)}. See --help.")
        for name in (name for name, flag in lacks.items() if not flag):
            run(name, bench)
    if refusals:
        print(f"not run, so their figures are kept: {'; '.join(refusals)}", file=sys.stderr)
    if not args.smoke and not args.inside:
        page.write(SECTIONS, json.loads(RESULTS.read_text()), ROOT / "docs")


if __name__ == "__main__":
    main()
