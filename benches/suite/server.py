"""Runs a section beside the test bucket, in a network namespace that has nothing else."""

import json
import os
import subprocess
import sys
import urllib.request
from typing import Any

from suite.bench import T5, Bench
from suite.measure import ROOT
from suite.peers import environment

BUCKET = "gs://data"


def enter(section: str, bench: Bench) -> None:
    """Starts the suite again inside, for one section. What needs the network is fetched first."""
    bench.tpuft("plugin", "install", "cpu")
    bench.tokenizer_file(T5)
    pinned = (ROOT / "scripts" / "requirements.txt").read_text().splitlines()
    python = environment([line for line in pinned if line and not line.startswith("#")])
    server: list[Any] = ["unshare", "-rn", python, "-m", "tests.cloud.server", "--bucket=data"]
    again = [sys.executable, *sys.argv, f"--built={bench.built}", f"--inside={section}"]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)}
    if subprocess.run([*server, "--", *again], env=env).returncode != 0:
        sys.exit(f"the section {section} failed")


def set_conditions(**conditions: float) -> None:
    """Sets the bucket's `latency` in seconds and its `bandwidth` in bytes a second."""
    _control(json.dumps(conditions).encode(), "PUT")


def requests() -> Any:
    """Returns the requests that were made since the conditions were set."""
    return json.loads(_control(None, "GET"))


def _control(body: bytes | None, method: str) -> bytes:
    url = f"{os.environ['STORAGE_EMULATOR_HOST']}/_control/data"
    with urllib.request.urlopen(urllib.request.Request(url, body, method=method)) as answer:
        return bytes(answer.read())
