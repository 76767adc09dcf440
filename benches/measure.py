"""Runs a command, and measures the whole process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A child's peak memory starts at that of the process that forks it, so a bare interpreter does the
# forking. That puts a floor of about 8 MiB under every figure.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss, file=out)
sys.exit(status != 0)
"""


@dataclass(frozen=True, order=True)
class Run:
    """What a finished command took, and what it printed."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.cpu_seconds:7.2f} CPU s {self.peak_mib:5.0f} MiB"


def measure(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Run:
    """Runs a command that must succeed."""
    # `Path` drops the dot of `./tpuft`, which would then be looked for in PATH.
    command = [word.absolute() if isinstance(word, Path) else word for word in command]
    with tempfile.NamedTemporaryFile("r") as figures:
        launcher = [sys.executable, "-IS", "-c", _LAUNCHER, figures.name]
        done = subprocess.run([*launcher, *command], env=env, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{done.stderr[-4000:]}")
        seconds, cpu_seconds, peak_kib = map(float, figures.read().split())
    return Run(seconds, cpu_seconds, peak_kib / 1024, done.stdout)


def build_bench(name: str) -> Path:
    """Builds `benches/NAME.rs` for release, and returns the program's path."""
    command = ["cargo", "build", "--release", "--workspace", "--all-features", "--bench", name]
    cargo = subprocess.run(
        [*command, "--message-format=json"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    built = (json.loads(line) for line in cargo.stdout.splitlines())
    return next(Path(b["executable"]) for b in built if b.get("target", {}).get("name") == name)
