"""Writes docs/benchmarks.md from the stored results."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from suite import chart
from suite.bench import CORPORA
from suite.sheet import Sheet

INTRODUCTION = """\
<!-- benches/run.py writes this page from benches/results.json. -->
# Benchmarks

![tpuft's speed over its peers'](benchmarks.svg)

Every figure was measured on a CPU, unless its section says that it was compiled or estimated.
Nothing has run on a TPU or a GPU. Times vary by 20 to 30% from run to run on such machines, so
go by the ratios: the two sides of each were timed in the same run. To measure your own cache
and model, use [`tpuft bench`](bench.md).

## Running them

```sh
uv run benches/run.py --text my-corpus/      # every section that has the data it needs
uv run benches/run.py infeed --text my-corpus/
```

It needs [uv](https://docs.astral.sh/uv/) and Linux with `unshare` and `ip`. It builds tpuft,
installs the peers at the versions pinned in `benches/peers/`, and writes this page again.
`--smoke` tries a section at a tiny size.

Sections that need a large file generate one, with BoolQ's shape and words drawn from `--boolq`
or else from `--text`. Such text flatters a word cache, so it never gives a tokenizer figure."""


def rounded(value: Any) -> Any:
    """Cuts every float to five digits."""
    if isinstance(value, dict):
        return {key: rounded(inner) for key, inner in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


def sheet(section: ModuleType, record: Mapping[str, Any]) -> Sheet:
    """Lays out a section's method and figures."""
    filled = Sheet()
    for paragraph in str(section.__doc__).split("\n\n")[1:]:
        filled.text(paragraph)
    section.show(record["figures"], filled)
    return filled


def write(sections: Mapping[str, ModuleType], results: Mapping[str, Any], docs: Path) -> None:
    """Writes the page and its chart."""
    flags = Sheet()
    flags.table(["Flag", "Data"], [[f"`--{name}`", meaning] for name, meaning in CORPORA.items()])
    blocks, headlines = [INTRODUCTION, flags.markdown()], []
    for name, section in sections.items():
        given = "".join(f" --{need.split('|')[-1]} PATH" for need in section.NEEDS)
        command = f"`uv run benches/run.py {name}{given}`"
        blocks.append(f"## {str(section.__doc__).splitlines()[0].removesuffix('.')}")
        if name not in results:
            blocks.append(f"{command} has not been run.")
            continue
        filled = sheet(section, results[name])
        record = results[name]
        origin = (
            f"{command}, at {record['commit']} on {record['hardware']}. {record.get('note', '')}"
        )
        blocks += [origin.strip(), filled.markdown()]
        headlines += filled.headlines
    (docs / "benchmarks.md").write_text("\n\n".join(blocks) + "\n")
    (docs / "benchmarks.svg").write_text(chart.svg(headlines))
