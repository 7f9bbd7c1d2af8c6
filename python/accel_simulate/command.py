"""`accel-simulate`: the compiled `simulate`, told which Python compiles its front ends."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from accel_simulate.front_ends import cache_folder

SIMULATE = Path(__file__).parent / "lib" / "simulate"


def environment() -> dict[str, str]:
    """Each process of the run gets these two, whatever its own environment has."""
    return {
        **os.environ,
        "ACCEL_SIM_PYTHON": sys.executable,
        "ACCEL_SIM_CACHE": str(cache_folder()),
    }


def become_simulate(arguments: Sequence[str]) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(SIMULATE, [str(SIMULATE), *arguments], environment())


def main() -> NoReturn:
    become_simulate(sys.argv[1:])
