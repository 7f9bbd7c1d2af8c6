"""A pytest plug-in that runs a seeded sample of another project's suite, and records each outcome.

PYTHONPATH=tests/conformance pytest -p sample_suite --sample=100 --outcomes=FILE THEIR_TESTS

Run it on a GPU first. Then give that file to `--passed_in` under `--accel`.
"""

import itertools
import json
import math
import random
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample", type=int, help="how many tests to run; all by default")
    parser.addoption(
        "--passed_in", help="run only the tests that used the GPU and passed there"
    )
    parser.addoption(
        "--first_config",
        action="store_true",
        help="Triton's autotuner takes the first configuration that fits the GPU",
    )
    parser.addoption(
        "--outcomes", required=True, help="gets a line of JSON for each test"
    )


def is_skipped(item: pytest.Item) -> bool:
    owners = getattr(item, "cls", None), getattr(item, "function", None)
    by_unittest = any(getattr(each, "__unittest_skip__", False) for each in owners)
    return by_unittest or evaluate_skip_marks(item) is not None


def function_of(item: pytest.Item) -> tuple[str, int]:
    """Generated cases have names of their own, but share their function's line."""
    path, line, _ = item.location
    return f"{item.path.name} {path}", line or 0


def shuffled(items: list[pytest.Item]) -> list[pytest.Item]:
    """Functions take turns, so that one with thousands of cases does not fill the sample."""
    draw = random.Random(0)
    candidates = sorted(
        (each for each in items if not is_skipped(each)),
        key=lambda each: (function_of(each), each.nodeid),
    )
    functions = [list(cases) for _, cases in itertools.groupby(candidates, function_of)]
    for cases in functions:
        draw.shuffle(cases)
    draw.shuffle(functions)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*functions))
    return list(filter(None, turns))


def passed_in(path: str, items: list[pytest.Item]) -> list[pytest.Item]:
    with open(path) as file:
        records = [json.loads(line) for line in file]
    failed = {each["test"] for each in records if each["outcome"] != "passed"}
    places = {
        each["test"]: each.get("place", 0)
        for each in records
        if each.get("used_gpu") and each["test"] not in failed
    }
    return sorted(
        (each for each in items if each.nodeid in places),
        key=lambda each: places[each.nodeid],
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> None:
    count, path = config.getoption("sample"), config.getoption("passed_in")
    if path:
        items[:] = passed_in(path, items)[:count]
    elif count:
        items[:] = shuffled(items)[:count]
    for place, item in enumerate(items):
        item.user_properties.append(("place", place))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    import torch

    def allocations() -> int:
        return int(torch.cuda.memory_stats().get("allocation.all.allocated", 0))

    before = allocations()
    try:
        return (yield)
    finally:
        item.user_properties.append(("used_gpu", allocations() != before))


class Recorder:
    def __init__(self, path: str) -> None:
        self.path = path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed and report.when != "call":
            return
        record: dict[str, Any] = {
            "test": report.nodeid,
            "outcome": report.outcome,
            "seconds": round(report.duration, 1),
            "why": report.longreprtext,
            **dict(report.user_properties),
        }
        with open(self.path, "a") as file:
            print(json.dumps(record), file=file)


def tune_only_until_one_fits() -> None:
    """Some suites compile hundreds of configurations for each test."""
    from triton.runtime.autotuner import Autotuner

    prune, time = Autotuner.prune_configs, Autotuner._bench

    def begin_tuning(tuner: Any, *arguments: Any) -> Any:
        tuner.one_fits = False
        return prune(tuner, *arguments)

    def try_config(tuner: Any, *arguments: Any, **options: Any) -> Any:
        if tuner.one_fits:
            return [math.inf] * 3
        quantiles = time(tuner, *arguments, **options)
        tuner.one_fits = math.isfinite(quantiles[0])
        return quantiles

    Autotuner.prune_configs, Autotuner._bench = begin_tuning, try_config


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("first_config"):
        tune_only_until_one_fits()
    # pytest-xdist's workers send their reports to the first process.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))
