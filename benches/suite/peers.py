"""Installs what the scripts in `peers/` name in their headers, under `target/peers`."""

import hashlib
import re
import subprocess
import tomllib
from pathlib import Path

from suite.measure import ROOT

PEERS = ROOT / "benches" / "peers"


def requirements(script: Path) -> list[str]:
    """Reads the pinned dependencies of a PEP 723 header."""
    header = re.findall(r"^# /// script\n(.*?)^# ///$", script.read_text(), re.M | re.S)[0]
    return list(tomllib.loads(re.sub(r"^# ?", "", header, flags=re.M))["dependencies"])


def environment(wanted: list[str]) -> Path:
    """Returns a Python that has `wanted`. Scripts with the same list share one."""
    folder = ROOT / "target" / "peers" / hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python=3.11", folder], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *wanted], check=True)
        ready.touch()
    return python


def peer(name: str) -> list[str | Path]:
    """Returns the command that runs `peers/NAME.py`."""
    script = PEERS / f"{name}.py"
    return [environment(requirements(script)), script]
