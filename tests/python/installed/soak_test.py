"""Long runs end well, and their memory stays flat. .ci/full sets SOAK_STEPS to 100,000."""

import json
import os
from pathlib import Path

import pytest
from conftest import torchrun

SOAK = Path(__file__).parent.parent / "programs/soak.py"
STEPS = os.environ.get("SOAK_STEPS", "10000")
IS_LONG = "SOAK_STEPS" in os.environ
# All but cuda share a front end, so the short form runs one of those.
VENDORS = ["cuda", "xpu", *(["mps", "mlu", "musa"] if IS_LONG else [])]
# That is 42 bytes a step in the long form.
MOST_GROWTH = 2 << 20
EVERYWHERE = ["load", "load_with_workers", "train", "serve"]


def assert_flat(finished, processes=1):
    assert (finished.returncode, finished.stderr) == (0, "")
    lines = finished.stdout.splitlines()
    assert len(lines) == processes
    for growth in map(json.loads, lines):
        assert max(growth.values()) < MOST_GROWTH, growth


@pytest.mark.parametrize("vendor", VENDORS)
def test_one_process(run, vendor):
    only_here = ["replay", "recurse", "compile_code"] if vendor == "cuda" else []
    steps = STEPS if vendor == "cuda" or IS_LONG else "2000"
    command = ["python", "-Wignore", SOAK, steps, *EVERYWHERE, *only_here]
    assert_flat(run("accel-simulate", f"{vendor}=1", "--", *command))


def test_two_ranks(run):
    command = [*torchrun(2), SOAK, STEPS, "reduce"]
    finished = run("accel-simulate", "cuda=2", "--", *command, OMP_NUM_THREADS="1")
    assert_flat(finished, processes=2)
