"""The `hotshoe` command, which is the Rust one."""

import signal
import sys

from . import _hotshoe


def main() -> int:
    # Python's handler only sets a flag for the interpreter, which does not run again until the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _hotshoe.run_command(["hotshoe", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
