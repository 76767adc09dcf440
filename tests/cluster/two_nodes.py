"""Runs a `tpuft cache-tasks` command on two Ray nodes, and kills one of them part-way.

It must start in an empty network namespace, since Ray reaches outward by default. Each worker is
logged in `workers.log`, in the working folder.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# Stands between Ray and tpuft. The doomed node finishes one worker. Of its second, tpuft's work
# reaches the store but its end never reaches Ray. The head holds back until then, so that it does
# not take all the work.
WORKER = """#!/bin/sh
log={folder}/workers.log
while [ "$NODE" = head ] && ! grep -q hung "$log"; do sleep 0.1; done
{tpuft} "$@" || exit
if [ "$NODE" = doomed ] && grep -q doomed "$log"; then
    echo "doomed hung $3 $5" >> "$log"
    exec sleep 600
fi
echo "$NODE finished $3 $5" >> "$log"
"""

SET_INTERFACE_FLAGS = 0x8914
SECONDS = 600
# A node gives up if its agent takes 15 s to start, as it may on a busy machine.
STARTS = 3


def isolate(home: Path) -> None:
    """Brings loopback up, and keeps Ray from looking for a cloud."""
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        sys.exit("run this under `unshare -rn`")
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", 1))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Each of Ray's many processes would compile it anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # A machine that is short of memory is no reason to kill this test's workers.
        RAY_memory_monitor_refresh_ms="0",
    )


def start() -> tuple[Any, Any]:
    """Gives a cluster, and its second node."""
    # Ray reads the environment when it is imported.
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 << 20, "include_dashboard": False}
    for attempts_left in reversed(range(STARTS)):
        cluster = Cluster()
        try:
            cluster.add_node(True, env_vars={"NODE": "head"}, **small)
            return cluster, cluster.add_node(True, env_vars={"NODE": "doomed"}, **small)
        except Exception:
            if not attempts_left:
                raise
            cluster.shutdown()
    raise AssertionError("the last attempt returns or raises")


def run(command: list[str]) -> int:
    worker, log = Path("worker.sh").resolve(), Path("workers.log")
    worker.write_text(WORKER.format(folder=Path.cwd(), tpuft=command[0]))
    worker.chmod(0o755)
    log.touch()
    cluster, doomed = start()
    try:
        flags = ["--runner=ray", f"--python={sys.executable}", f"--worker-command={worker}"]
        environment = {**os.environ, "RAY_ADDRESS": cluster.address}
        build = subprocess.Popen([*command, *flags], env=environment)
        deadline = time.monotonic() + SECONDS
        while "hung" not in log.read_text():
            if build.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the second node got no second worker:\n{log.read_text()}")
            time.sleep(0.1)
        cluster.remove_node(doomed, allow_graceful=False)
        print("killed a node", file=sys.stderr)
        return build.wait(SECONDS)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    # Ray keeps sockets there, whose paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        isolate(Path(folder))
        sys.exit(run(sys.argv[1:]))
