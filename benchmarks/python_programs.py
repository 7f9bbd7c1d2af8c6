"""Times Python programs on the simulator, each beside its baseline.

Run it with the Python that has accel-simulate, and not under the simulator. The arguments choose
among operators, draws, start, growth and llama. With none, it runs all. llama needs transformers.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

WORKLOADS = str(Path(__file__).with_name("workloads.py"))
LLAMA = str(Path(__file__).parents[1] / "examples/python/llama.py")
SIMULATE = str(Path(sys.executable).with_name("accel-simulate"))

Timer = Callable[[], float]


class Run(NamedTuple):
    seconds: float
    # The peak resident memory of its largest process.
    mebibytes: float


def simulated(*flags: str) -> list[str]:
    return [SIMULATE, *flags, "--", sys.executable]


def run(*command: str) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024)


@contextmanager
def worker(python: list[str], *arguments: str, **variables: str) -> Iterator[Timer]:
    with subprocess.Popen(
        [*python, WORKLOADS, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        text=True,
    ) as process:

        def time_it() -> float:
            assert process.stdin is not None and process.stdout is not None
            # The other worker's threads spin for a while after their work.
            time.sleep(0.02)
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield time_it


def compare(name: str, baseline: Timer, ours: Timer, rounds: int) -> None:
    """Takes the two in turns, so that a change in the machine's speed affects both."""
    pairs = [(baseline(), ours()) for _ in range(rounds + 1)][1:]
    before, after = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(second / first for first, second in pairs)
    print(f"{name}: {after:.3g} s, against {before:.3g} s: {ratio:.2f}", flush=True)


def operators() -> None:
    for work, dtypes in ("add", []), ("step", ["bfloat16", "float16"]):
        with worker([sys.executable], work, "cpu") as on_cpu:
            for vendor in "cuda", "xpu":
                for dtype in [[], *([name] for name in dtypes)]:
                    with worker(simulated(f"{vendor}=1"), work, vendor, *dtype) as ours:
                        compare(" ".join([work, vendor, *dtype]), on_cpu, ours, 51)
            with worker(
                simulated("cuda=1"), work, "cuda", TORCH_CUDA_SANITIZER="1"
            ) as peer:
                compare(f"{work} cuda, with PyTorch's sanitizer too", on_cpu, peer, 7)


def draws() -> None:
    for function in "rand", "randn":
        with (
            worker([sys.executable], "draw", "cpu", function) as on_cpu,
            worker(simulated("cuda=1"), "draw", "cuda", function) as ours,
        ):
            compare(function, on_cpu, ours, 21)


def start() -> None:
    first_tensor = "import torch; torch.ones(1, device='cuda')"
    compare(
        "start to the first tensor",
        lambda: run(sys.executable, "-c", "import torch").seconds,
        lambda: run(*simulated("cuda=1"), "-c", first_tensor).seconds,
        rounds=11,
    )


def growth() -> None:
    subprocess.run([*simulated("cuda=1"), WORKLOADS, "growth"], check=True)


def llama() -> None:
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    for devices, launcher in (1, []), (8, [*torchrun, "--nproc-per-node=8"]):
        job = run(*simulated("--values=off", f"cuda={devices}"), *launcher, LLAMA)
        print(f"llama on {devices}: {job.seconds:.0f} s, {job.mebibytes:.0f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (operators, draws, start, growth, llama)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(
            f"no benchmark is named {min(unknown)}; choose from {', '.join(parts)}"
        )
    for name in sys.argv[1:] or parts:
        parts[name]()
