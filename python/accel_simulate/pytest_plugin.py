"""`pytest --accel=SPEC` runs the tests on a simulated machine, and fails each that has a hazard."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Generator

import pytest

from accel_simulate import command

# These two are the simulator's; see sim/launch/protocol.h.
SETTINGS_VARIABLE = "ACCEL_SIM_SETTINGS"
HAZARD_FILE_VARIABLE = "ACCEL_SIM_HAZARD_FILE"

TRIAL_PROGRAM = (
    "import torch; torch.accelerator.is_available() and torch.ones(1, device=0)"
)

MARKER = "expect_hazard"
HAZARD_KINDS = [
    "stream-race",
    "block-reuse",
    "host-write",
    "host-read",
    "freed-source",
    "device-pointer",
    "stale-graph",
    "collective-mismatch",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--accel",
        metavar="SPEC",
        help="run on a simulated machine, such as cuda=2, and fail each test that has a hazard",
    )


# This runs before pytest captures output or imports any of the user's code.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config,
) -> Generator[None, object, object]:
    spec = early_config.known_args_namespace.accel
    if spec is not None and SETTINGS_VARIABLE not in os.environ:
        restart_simulated(early_config, spec)
    return (yield)


def restart_simulated(config: pytest.Config, spec: str) -> None:
    """The simulator must be in a process from its start."""
    if list(config.invocation_params.args) != sys.argv[1:]:
        raise pytest.UsageError(
            "--accel cannot restart a program that calls pytest.main; run it under accel-simulate"
        )
    # Compiling and refusing are done here, where their messages are not captured.
    trial = [str(command.SIMULATE), spec, "--", sys.executable, "-c", TRIAL_PROGRAM]
    if subprocess.run(trial, env=command.environment(), check=False).returncode != 0:
        raise pytest.UsageError(
            f"cannot run torch on --accel={spec}; the cause is above"
        )
    command.become_simulate([spec, "--", sys.executable, *sys.orig_argv[1:]])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(*kinds): under --accel, the test must have a hazard of each kind and no other; "
        "with no kinds, any hazard will do",
    )
    spec = config.getoption("accel")
    if spec is None:
        return
    if SETTINGS_VARIABLE not in os.environ:
        raise pytest.UsageError("--accel must be on the command line or in addopts")
    running = json.loads(os.environ[SETTINGS_VARIABLE])["spec"]
    if running != spec:
        raise pytest.UsageError(
            f"--accel={spec} cannot run inside the machine {running}"
        )
    watch = HazardWatch()
    config.add_cleanup(watch.close)
    config.pluginmanager.register(watch)


def pytest_report_header(config: pytest.Config) -> list[str]:
    spec = config.getoption("accel")
    return [] if spec is None else [f"accel: simulating {spec}"]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if expected_kinds(item) is not None and item.config.getoption("accel") is None:
        pytest.skip("it has a race on purpose, and so runs only under --accel")


def expected_kinds(item: pytest.Item) -> set[str] | None:
    marker = item.get_closest_marker(MARKER)
    if marker is None:
        return None
    # A keyword is no kind, so it is refused with the list of kinds.
    words = [*marker.args, *(f"{keyword}=" for keyword in marker.kwargs)]
    return {str(word).strip().lower().replace("_", "-") for word in words}


def kind_of(report: str) -> str:
    return report.split()[2]


def complaint(reports: list[str], expected: set[str] | None) -> str:
    """Why a phase of a test fails, or nothing."""
    if expected is None:
        return "".join(reports)
    if unknown := sorted(expected.difference(HAZARD_KINDS)):
        return f"{MARKER} names {', '.join(unknown)}; the kinds are {', '.join(HAZARD_KINDS)}"
    if not expected:
        return "" if reports else "expected a hazard, and there was none"
    missing = sorted(expected - set(map(kind_of, reports)))
    lines = [f"expected a {kind} hazard, and there was none\n" for kind in missing]
    return "".join(
        lines + [report for report in reports if kind_of(report) not in expected]
    )


class HazardWatch:
    """Gives each test the hazards of this process, and of its children, while it ran.

    A hazard outside any test is left to accel-simulate, which prints it and exits 66.
    """

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="accel-hazards-")
        self._file = os.fdopen(descriptor, encoding="utf-8", errors="backslashreplace")
        self._simulator = ctypes.CDLL(None)

    def close(self) -> None:
        os.unlink(self._path)
        with self._file:
            # A child may have outlived its test, or a test may have ended the session.
            if left_over := self._file.read():
                sys.stderr.write(left_over)
                self._simulator.accel_note_hazard()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        # Work that an earlier test left queued must not race with this one's.
        self._simulator.accel_start_afresh()
        os.environ[HAZARD_FILE_VARIABLE] = self._path
        try:
            return (yield)
        finally:
            os.environ.pop(HAZARD_FILE_VARIABLE, None)
            self._simulator.accel_start_afresh()

    # It is the outermost wrapper, so that xfail does not excuse a hazard.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        hazards = re.split(r"(?m)^(?=accel: hazard: )", self._file.read())[1:]
        has_run = report.when == "call" and not (report.skipped and not hazards)
        text = complaint(hazards, expected_kinds(item) if has_run else None)
        if text and report.failed:
            report.longrepr = f"{report.longreprtext}\n\n{text}"
        elif text:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)
        return report
