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
