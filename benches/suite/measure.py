"""Runs a command, and measures the whole process."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

# TensorFlow and Beam look for cloud credentials unless there is no network.
OFFLINE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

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

    def json(self) -> Any:
        """Parses the last line that it printed."""
        return json.loads(self.stdout.splitlines()[-1])

    def cost(self) -> dict[str, float]:
        """Returns its figures, to be stored."""
        return {"seconds": self.seconds, "cpu_seconds": self.cpu_seconds, "peak_mib": self.peak_mib}


def measure(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Run:
    """Runs a command that must succeed, with `env` added to the environment."""
    # `Path` drops the dot of `./tpuft`, which would then be looked for in PATH.
    command = [word.absolute() if isinstance(word, Path) else word for word in command]
    with tempfile.NamedTemporaryFile("r") as figures:
        launcher = [sys.executable, "-IS", "-c", _LAUNCHER, figures.name]
        env = {**os.environ, **(env or {})}
        done = subprocess.run([*launcher, *command], env=env, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")
        seconds, cpu_seconds, peak_kib = map(float, figures.read().split())
    return Run(seconds, cpu_seconds, peak_kib / 1024, done.stdout)


def medians(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the median of each figure, at any depth."""
    merged = {}
    for key, first in runs[0].items():
        values = [run[key] for run in runs]
        merged[key] = medians(values) if isinstance(first, dict) else statistics.median(values)
    return merged


@contextmanager
def one_core() -> Iterator[None]:
    """Keeps the commands that start within it to a single core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def two_core_gain() -> float:
    """Returns how much more two plain loops get done at once than one does alone."""
    loop = "for _ in range(20_000_000): pass"
    one = measure(["sh", "-c", '"$0" -c "$1"', sys.executable, loop])
    two = measure(["sh", "-c", '"$0" -c "$1" & "$0" -c "$1"; wait', sys.executable, loop])
    return 2 * one.seconds / two.seconds


def hardware() -> str:
    """Describes this machine."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    family = f" (family {fields['cpu family']})" if "cpu family" in fields else ""
    return f"{len(os.sched_getaffinity(0))} cores of {fields.get('model name', 'a CPU')}{family}"


def commit() -> str:
    """Names the code that is measured."""
    git = subprocess.run(
        ["git", "log", "-1", "--format=%h"], cwd=ROOT, capture_output=True, text=True
    )
    return git.stdout.strip() or "an unknown commit"
