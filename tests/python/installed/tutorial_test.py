"""Follows docs/tutorial.md, and holds its code and reports to the real ones."""

import json
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/tutorial"
PAGE = (ROOT / "docs/tutorial.md").read_text()
RACY = (EXAMPLE / "loader.py").read_text()
FIXED = (EXAMPLE / "fixed_loader.py").read_text()
REPORT = re.compile(r"^accel: hazard: .*\n(?:  .*\n)+", re.MULTILINE)
STREAM_RACE, BLOCK_REUSE = REPORT.findall(PAGE)
WAIT = "        torch.cuda.current_stream().wait_stream(copy_stream)\n"
YIELD = "        yield on_gpu\n"


@pytest.fixture
def run_with_loader(run, tmp_path):
    """Gives the exit status and the reports."""

    def run_with_loader(source, *command):
        shutil.copy(EXAMPLE / "loader_test.py", tmp_path)
        (tmp_path / "loader.py").write_text(source)
        finished = run(*command, "pytest", "-q", "--accel=cuda=1")
        output = finished.stdout.replace(f"{tmp_path}/", "")
        # Where the variable CI is set, pytest's summary repeats each failure.
        failures = output.partition("short test summary info")[0]
        return finished.returncode, REPORT.findall(failures)

    return run_with_loader


def test_the_page_shows_the_examples_code():
    assert RACY in PAGE
    assert (EXAMPLE / "loader_test.py").read_text() in PAGE
    assert FIXED[FIXED.index("    for batch") :] in PAGE


def test_the_racy_loader_gets_both_reports(run_with_loader):
    assert run_with_loader(RACY) == (1, [STREAM_RACE, BLOCK_REUSE])


def test_the_wait_leaves_the_second_report(run_with_loader):
    assert run_with_loader(RACY.replace(YIELD, WAIT + YIELD)) == (1, [BLOCK_REUSE])


def test_the_fixed_loader_passes_and_its_trace_has_the_waits(run_with_loader, tmp_path):
    tracing = ["accel-simulate", "--trace=fixed.json", "cuda=1", "--"]
    assert run_with_loader(FIXED, *tracing) == (0, [])
    events = json.loads((tmp_path / "fixed.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "f" for event in events) == 4
