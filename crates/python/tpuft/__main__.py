"""The `tpuft` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    """Runs the command line as the native binary would."""
    # Python's handler would only note Ctrl-C, for an interpreter that is not running.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The plugins that the extras bring are here, whether or not the environment is active.
    os.environ.setdefault("TPUFT_PLUGIN_PATH", os.pathsep.join(filter(None, sys.path[1:])))
    return _native.run(["tpuft", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
