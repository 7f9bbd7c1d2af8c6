"""The simulator against the answers of a real H100, with torch 2.11.0 and driver 580."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
from conftest import SLOW

CONFORMANCE = Path(__file__).parents[2] / "conformance"
HAS_SAME_TORCH = version("torch").startswith("2.11.")
# The simulated device says that it lacks these features, such as RDMA and a persisting cache.
ABSENT_FEATURES = {44, 96, 103, *range(107, 111), *range(112, 115), *range(116, 120)}
ABSENT_FEATURES |= {*range(121, 125), *range(126, 130), 141, 142, 144, 145}


@pytest.fixture
def answers(run):
    def answers(name):
        finished = run(
            "accel-simulate", "cuda", "--", "python", CONFORMANCE / f"{name}.py"
        )
        assert finished.returncode == 0, finished.stderr
        real = json.loads((CONFORMANCE / f"h100/{name}.json").read_text())
        return json.loads(finished.stdout), real

    return answers


def differing(simulated, real):
    assert simulated.keys() == real.keys()
    return {name for name in real if simulated[name] != real[name]}


def test_errors_waits_memory_and_random_numbers(answers):
    simulated, real = answers("observations")
    real["device_attributes"] |= {str(number): 0 for number in ABSENT_FEATURES}
    # Later releases of torch add properties.
    real["device_properties"] = (
        simulated["device_properties"] | real["device_properties"]
    )
    # cuBLAS's heuristics decide these.
    real["tf32_products"] |= {"bmm, 8x8x8": True, "bmm, 63x65x67": True}
    assert simulated == real


def test_ptx_instructions(answers):
    inexact = {name.split()[0] for name in differing(*answers("instructions"))}
    assert {name for name in inexact if not re.search("approx|full", name)} == {
        # The H100 flushes a quotient that rounds up to the least normal number.
        "div.rm.ftz.f32",
        "div.rp.ftz.f32",
        # It turns some NaNs into numbers.
        "cvt.rna.tf32.f32",
        "cvt.rna.satfinite.tf32.f32",
    }


@SLOW
@pytest.mark.skipif(not HAS_SAME_TORCH, reason="op_db changes with each release")
def test_operators_strides_peaks_and_waits(answers):
    listed = (CONFORMANCE / "h100/operators_that_differ.txt").read_text()
    found = {name.split()[0] for name in differing(*answers("operator_effects"))}
    # Their samples come from a set of strings, whose order changes with each process.
    found -= {"meshgrid.list_of_tensors", "meshgrid.variadic_tensors"}
    assert found == set(re.findall(r"^[^#\s]+", listed, re.MULTILINE))
