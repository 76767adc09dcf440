"""What a section runs with: tpuft, the user's corpora and a scratch folder."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from suite import generated
from suite.measure import ROOT, Run, measure

T = TypeVar("T")
Figures = dict[str, Any]

T5 = "google-t5/t5-small"
GPT2 = "distilbert/distilgpt2"
BOOLQ_SHAPE = ["--inputs-length=512", "--targets-length=32"]

CORPORA = {
    "text": "Prose that does not repeat: `.txt` files, folders of them, or JSON Lines with a "
    "`passage` or `text` field. May be repeated",
    "boolq": "A folder with BoolQ's `train.jsonl` and `validation.jsonl`",
    "questions": "A folder with NQ-open's `NQ-open.dev.jsonl` and "
    "`NQ-open.efficientqa.dev.1.1.jsonl`",
    "web": "A Parquet file of C4",
    "shakespeare": "Tiny Shakespeare's `input.txt`",
    "digits": "The `recordings` folder of the Free Spoken Digit Dataset",
}


class Bench:
    """One run of the suite. Whatever it prepares is prepared once, for all sections."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.scratch = scratch

    def size(self, full: T, smoke: T) -> T:
        """Picks a setting."""
        return smoke if self.args.smoke else full

    def model(self, name: str) -> str:
        """Returns `T5` or `GPT2`, or for a smoke test the tests' tiny model of that family."""
        return self.size(name, str(ROOT / "fixtures" / ("t5" if name == T5 else "gpt2") / "tiny"))

    def lacks(self, needs: Iterable[str]) -> str | None:
        """Returns the flag of the first corpus that was not given. `a|b` stands for either."""
        unmet = (n for n in needs if not any(getattr(self.args, one) for one in n.split("|")))
        return next(("--" + need.replace("|", " or --") for need in unmet), None)

    def corpus(self, name: str) -> Path:
        """Returns the path that `--NAME` gave."""
        return Path(getattr(self.args, name)[-1]).absolute()

    @cached_property
    def built(self) -> Path:
        """The folder of a release build, which has the programs of `benches/*.rs` too."""
        if self.args.built:
            return Path(self.args.built).absolute()
        cargo = ["cargo", "build", "--release", "-p", "tpuft", "--all-features", "--bin=tpuft"]
        benches = [f"--bench={source.stem}" for source in (ROOT / "benches").glob("*.rs")]
        subprocess.run([*cargo, *benches], cwd=ROOT, check=True)
        return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"

    def program(self, name: str) -> Path:
        """Returns the newest build of `benches/NAME.rs`."""
        builds = [path for path in self.built.glob(f"deps/{name}-*") if not path.suffix]
        if not builds:
            sys.exit(f"{self.built} has no build of benches/{name}.rs; leave --built out")
        return max(builds, key=lambda path: path.stat().st_mtime)

    def tpuft(self, *words: str | Path) -> Run:
        """Runs a command of tpuft's, for JSON."""
        env = {"TPUFT_CACHE_DIR": str(self.scratch / "caches")}
        return measure([self.built / "tpuft", *words, "--json"], env)

    def tokenizer_file(self, model: str) -> Path:
        """Fetches a model's tokenizer."""
        (text := self.scratch / "word.txt").write_text("word\n")
        built = self.tpuft(
            "cache-tasks", "--task=lm", "--name=word", "--data", text, "--model", model
        )
        files = (
            Path(built.json()["location"], name) for name in ("spiece.model", "tokenizer.json")
        )
        return next(file for file in files if file.exists())

    @cached_property
    def paragraphs(self) -> list[str]:
        """The distinct paragraphs of `--text`, each on one line."""
        texts: list[str] = []
        for path in self.args.text:
            for file in sorted([*path.glob("*.txt"), *path.glob("*.jsonl")]) or [path]:
                if file.suffix == ".jsonl":
                    texts += (row.get("passage") or row["text"] for row in read_lines(file))
                else:
                    texts += re.split(r"\n\s*\n", file.read_text(encoding="utf-8-sig"))
        distinct = list(dict.fromkeys(" ".join(text.split()) for text in texts if text.strip()))
        return distinct[: self.size(None, 500)]

    @cached_property
    def prose(self) -> Path:
        """A file with a paragraph on each line."""
        (path := self.scratch / "prose.txt").write_bytes("\n".join(self.paragraphs).encode())
        return path

    @property
    def prose_name(self) -> str:
        """What the page calls the prose."""
        return self.args.text_name or ", ".join(path.name for path in self.args.text)

    @property
    def generated_from(self) -> str:
        """What the generated files are modelled on."""
        return "BoolQ" if self.args.boolq else self.prose_name

    @cached_property
    def _lines(self) -> list[bytes]:
        size = self.size(generated.DISTINCT_BYTES, 1)
        if self.args.boolq:
            return generated.rows(read_lines(self.corpus("boolq") / "train.jsonl"), size)
        return generated.rows(generated.stand_ins(self.paragraphs), size)

    def tsv(self, megabytes: int, *, sort: bool = False) -> Path:
        """Returns a generated file that is shaped like BoolQ."""
        path = self.scratch / f"{'sorted' if sort else 'train'}-{megabytes}.tsv"
        if not path.exists():
            generated.write(path, self._lines, megabytes * 10**6, sort=sort)
            os.sync()
        return path

    def cache(self, name: str, tsv: Path, *flags: str) -> Any:
        """Builds a cache of a two-column file, and returns its summary."""
        return self.tpuft(
            "cache-tasks", "--task=text2text", "--name", name, "--data", tsv, *flags
        ).json()


def read_lines(file: Path) -> list[Any]:
    """Reads JSON Lines."""
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def tokens(split: Figures) -> int:
    """Counts the real tokens in a split of a cache's summary."""
    return sum(feature["tokens"] for feature in split["features"].values())
