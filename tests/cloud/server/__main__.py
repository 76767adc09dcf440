"""A GCS and S3 server for tests and benchmarks: moto, behind a proxy that can misbehave.

From the root of the repository:

    unshare -rn python -m tests.cloud.server --bucket data --latency 0.1 -- COMMAND...

runs COMMAND with the variables that point `gs://` and `s3://` at the server. Without a command it
prints a line of JSON that says where it listens, and serves until its input ends.

`PUT /_control/BUCKET` creates a bucket and replaces its `faults.Conditions` with a JSON object.
`GET /_control/BUCKET` gives the requests made since then. The same protocol is served on a Unix
socket, for use from outside the namespace; requests there meet no faults and are not recorded.
"""

import argparse
import fcntl
import json
import os
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading

from .faults import Conditions
from .proxy import Handler, Service

SIOCSIFFLAGS = 0x8914
IFF_UP = 1


class Loopback(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


class Backdoor(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128


def isolate() -> None:
    """Makes sure that nothing but loopback can be reached, and brings that up."""
    with open("/proc/net/route") as routes:
        if len(routes.readlines()) > 1:
            sys.exit("this server runs only in an empty network namespace: use `unshare -rn`")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bucket", action="append", default=[], help="a bucket to create")
    parser.add_argument("--latency", type=float, default=0, help="seconds added to each request")
    parser.add_argument("--bandwidth", type=float, help="bytes a second for each bucket")
    parser.add_argument("command", nargs="*")
    args = parser.parse_args()
    isolate()
    service = Service()
    for name in args.bucket:
        service.configure(name, Conditions(latency=args.latency, bandwidth=args.bandwidth))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        loopback = Loopback(("127.0.0.1", 0), lambda *call: Handler(service, False, *call))
        backdoor = Backdoor(path, lambda *call: Handler(service, True, *call))
        for server in (loopback, backdoor):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{loopback.server_address[1]}"
        variables = {
            "STORAGE_EMULATOR_HOST": endpoint,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "NO_PROXY": "127.0.0.1",
        }
        if args.command:
            return subprocess.call(args.command, env=os.environ | variables)
        print(json.dumps({"pid": os.getpid(), "socket": path, "variables": variables}), flush=True)
        sys.stdin.read()
    return 0


if __name__ == "__main__":
    sys.exit(main())
