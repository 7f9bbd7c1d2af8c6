"""Runs the Python gallery under PyTorch's own sanitizer and under ours, and prints the verdicts.

Run it with the Python that has accel-simulate.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

GALLERY = Path(__file__).parents[2] / "examples/python/gallery.py"
COMMAND = [Path(sys.executable).with_name("accel-simulate"), "cuda=2", "--"]


def errors_of(*arguments: str, **variables: str) -> str:
    return subprocess.run(
        [*COMMAND, sys.executable, GALLERY, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    ).stderr


def verdicts(*arguments: str) -> str:
    ours = sorted(set(re.findall(r"accel: hazard: (\S+)", errors_of(*arguments))))
    errors = errors_of(*arguments, TORCH_CUDA_SANITIZER="1")
    theirs = "fails" if "Traceback" in errors else "silent"
    if "CSAN detected a possible data race" in errors:
        theirs = "race"
    return f"accel {' '.join(ours) or 'silent'}, PyTorch {theirs}"


if __name__ == "__main__":
    for name in runpy.run_path(str(GALLERY))["PROGRAMS"]:
        print(
            f"{name}: {verdicts(name)}; fixed: {verdicts(name, '--fixed')}", flush=True
        )
