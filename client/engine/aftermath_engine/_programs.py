"""The commands `aftermath` and `aftermath-server`. Each becomes the real program, which so gets the signals."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def command_line() -> NoReturn:
    _become("aftermath")


def server() -> NoReturn:
    _become("aftermath-server")


def _become(name: str) -> NoReturn:
    package = Path(__file__).parent
    if (lacking := package / "lacking.txt").exists():
        sys.exit(f"{name} was not built, for lack of {lacking.read_text()}. Add those, and install Aftermath again.")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(package / "bin" / name, [name, *sys.argv[1:]])
