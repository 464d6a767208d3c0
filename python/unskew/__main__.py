"""The `unskew` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would delay a Ctrl-C until the native call returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["unskew", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
