"""What python_programs.py times. Each runs in a process of its own.

`workloads.py add|step DEVICE [DTYPE]` prints one time, in seconds, for each line of its input.
So does `workloads.py draw DEVICE rand|randn`.
`workloads.py growth` runs programs at two sizes, and prints what the larger costs more.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from statistics import median

import torch

Work = Callable[[], object]
COUNTS = 10_000, 100_000


def add(device: str) -> tuple[Work, int]:
    a, b = torch.randn(2, 64, device=device)
    return lambda: a + b, 2000


def step(device: str, dtype: str = "") -> tuple[Work, int]:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, device=device)
    optimizer = torch.optim.SGD(layer.parameters(), 0.001)
    batch = torch.randn(32, 8, 256, device=device)

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, getattr(torch, dtype, None), enabled=bool(dtype)):
            loss = layer(batch).square().mean()
        loss.backward()
        optimizer.step()

    return train, 1


def draw(device: str, function: str) -> tuple[Work, int]:
    torch.set_num_threads(1)
    return lambda: getattr(torch, function)(2_000_000, device=device), 1


def time_on_request(work: Work, calls: int) -> None:
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        print((time.perf_counter() - start) / calls, flush=True)


def operators(count: int) -> None:
    total = torch.ones(64, device="cuda")
    for _ in range(count):
        total = total + 1


def live_tensors(count: int) -> list[torch.Tensor]:
    return [torch.ones(64, device="cuda") for _ in range(count)]


def events(count: int) -> None:
    shared = torch.ones(64, device="cuda")
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in range(2)]
    for number in range(count):
        torch.cuda.set_stream(streams[number % 2])
        shared.add_(1)
        streams[1 - number % 2].wait_event(streams[number % 2].record_event())


def fill_alternately(parts: tuple[torch.Tensor, ...]) -> None:
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in range(2)]
    for number, part in enumerate(parts):
        torch.cuda.set_stream(streams[number % 2])
        part.zero_()


def rows_of_one_buffer(count: int) -> None:
    fill_alternately(torch.empty(count, 64, device="cuda").unbind(0))


def columns_of_one_buffer(count: int) -> None:
    fill_alternately(torch.empty(64, count, device="cuda").unbind(1))


def uploads_of_rows(count: int) -> None:
    for row in torch.ones(count, 64).pin_memory():
        row.cuda(non_blocking=True)


def downloads_into_elements(count: int) -> None:
    loss = torch.ones((), device="cuda")
    for element in torch.empty(count).pin_memory():
        element.copy_(loss, non_blocking=True)


def downloads_into_new_buffers(count: int) -> list[torch.Tensor]:
    loss = torch.ones((), device="cuda")
    return [loss.to("cpu", non_blocking=True) for _ in range(count)]


GROWING = [
    operators,
    live_tensors,
    events,
    rows_of_one_buffer,
    columns_of_one_buffer,
    uploads_of_rows,
    downloads_into_elements,
    downloads_into_new_buffers,
]


def seconds_and_mebibytes(
    program: Callable[[int], object], count: int
) -> tuple[float, float]:
    for size in 10, count:
        start = time.process_time()
        program(size)
        torch.cuda.synchronize()
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def growth() -> None:
    # Each run has a new process, and so a new machine.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for program in GROWING:
            pairs = [
                [pool.apply(seconds_and_mebibytes, (program, n)) for n in COUNTS]
                for _ in range(3)
            ]
            seconds = median(large[0] for _, large in pairs)
            ratio = median(large[0] / small[0] for small, large in pairs)
            more = median(large[1] - small[1] for small, large in pairs)
            print(
                f"{program.__name__}: {seconds:.2g} s, {ratio:.1f} times the time, "
                f"{more:.0f} MiB more",
                flush=True,
            )


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name == "growth":
        growth()
    else:
        time_on_request(*globals()[name](*arguments))
