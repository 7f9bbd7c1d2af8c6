import re
from xml.etree import ElementTree

import pytest

TESTS = """
import subprocess, sys
import pytest, torch

def race():
    x = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x.add_(1)

@pytest.mark.parametrize("again", [0, 1])
def test_guilty(again):
    race()

def test_innocent():
    assert torch.ones(4, device="cuda:1").sum() == 4

def test_guilty_child():
    subprocess.run([sys.executable, "-c", "import test_it; test_it.race()"], check=True)

@pytest.mark.xfail
def test_guilty_and_failing():
    race()
    assert False

@pytest.mark.expect_hazard(" Stream_Race")
def test_expected():
    race()

@pytest.mark.expect_hazard
def test_expected_in_vain():
    pass

@pytest.mark.expect_hazard("host-read")
def test_expected_another():
    race()

@pytest.mark.expect_hazard("data-race")
def test_expected_no_such_kind():
    race()

@pytest.mark.expect_hazard(kind="stream-race")
def test_expected_by_keyword():
    race()
"""


@pytest.fixture(autouse=True)
def write_tests(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_only_guilty_tests_fail(run, tmp_path, workers):
    finished = run("pytest", "--accel=cuda=2", "-n", workers, "--junitxml=out.xml")
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    failures = {case.get("name"): case.findtext("failure") for case in cases}
    assert finished.returncode == 1
    assert failures.pop("test_innocent") is failures.pop("test_expected") is None
    assert "there was none" in failures.pop("test_expected_in_vain")
    assert "the kinds are stream-race" in failures.pop("test_expected_no_such_kind")
    assert "names kind=; the kinds" in failures.pop("test_expected_by_keyword")
    assert len(failures) == 5
    for text in [finished.stdout, *failures.values()]:
        assert "accel: hazard: stream-race" in text
        assert "test_it.py:8" in text


def test_an_expected_hazard_leaves_the_status_at_zero(run):
    finished = run(
        "pytest", "test_it.py::test_expected", PYTEST_ADDOPTS="--accel cuda=1"
    )
    assert (finished.returncode, "1 passed" in finished.stdout) == (0, True)


def test_without_the_option_a_racy_test_is_skipped(run):
    assert "1 skipped" in run("pytest", "test_it.py::test_expected").stdout


def test_a_hazard_in_a_test_that_ends_the_session_sets_the_status(run, tmp_path):
    source = "import pytest, test_it\ndef test(): test_it.race(); pytest.exit('', 0)"
    (tmp_path / "test_exit.py").write_text(source)
    finished = run("pytest", "--accel=cuda=1", "test_exit.py")
    assert (finished.returncode, "accel: hazard" in finished.stderr) == (66, True)


def test_a_hazard_outside_any_test_sets_the_status(run, tmp_path):
    (tmp_path / "conftest.py").write_text("import test_it; test_it.race()")
    assert run("pytest", "--accel=cuda=2", "test_it.py::test_innocent").returncode == 66


@pytest.mark.parametrize(
    ("spec", "message"), [("cuda=x", "whole number"), ("rocm=1", "ROCm build")]
)
def test_a_machine_that_cannot_run_is_a_usage_error(run, spec, message):
    finished = run("pytest", f"--accel={spec}")
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in finished.stderr


HARD_TO_HEAR = """
import os
from unittest import mock
import pytest
from test_it import race

attempts = []

@pytest.mark.flaky(reruns=2)
def test_rerun():
    race()

@pytest.mark.flaky(reruns=2)
def test_rerun_that_races_only_at_first():
    attempts.append(None)
    if len(attempts) == 1:
        race()

@mock.patch.dict(os.environ, {"RANK": "0"}, clear=True)
def test_cleared_environment():
    race()

def test_subtest(subtests):
    with subtests.test():
        race()

@pytest.mark.expect_hazard("stream-race")
def test_expected_in_subtest(subtests):
    with subtests.test():
        race()
    with subtests.test():
        pass
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_no_plug_in_or_patch_loses_a_hazard(run, tmp_path, workers):
    (tmp_path / "test_hard.py").write_text(HARD_TO_HEAR)
    finished = run("pytest", "--accel=cuda=1", "-n", workers, "-rfp", "test_hard.py")
    assert (finished.returncode, finished.stderr) == (1, ""), finished.stdout
    outcomes = re.findall(
        r"(?m)^(\w*FAILED|PASSED).* test_hard.py::(\w+)", finished.stdout
    )
    assert {name for outcome, name in outcomes if outcome != "PASSED"} == {
        "test_rerun",
        "test_rerun_that_races_only_at_first",
        "test_cleared_environment",
        "test_subtest",
    }
    assert ("PASSED", "test_expected_in_subtest") in outcomes


def test_a_report_outlasts_a_pytest_that_dies(run, tmp_path):
    source = (
        "import os, test_it\ndef test_a(): test_it.race()\ndef test_b(): os._exit(1)"
    )
    (tmp_path / "test_dying.py").write_text(source)
    finished = run("pytest", "--accel=cuda=1", "test_dying.py")
    assert finished.returncode == 66
    assert finished.stderr.count("accel: hazard: stream-race") == 1


def test_a_failure_whose_text_and_status_are_dropped_is_still_heard(run):
    script = "pytest --accel=cuda=1 --tb=no 'test_it.py::test_guilty[0]' || true"
    finished = run("accel-simulate", "cuda=1", "--", "sh", "-c", script)
    assert finished.returncode == 66
    assert "first:  aten::" in finished.stdout
