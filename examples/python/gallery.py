"""Small racy programs, each of which is also its own correction.

accel-simulate cuda=2 -- python gallery.py NAME [--fixed]
"""

import ctypes
import sys
from collections.abc import Callable

import torch

# Each takes whether to be correct, and how many elements its tensors have.
Program = Callable[[bool, int], None]
PROGRAMS: dict[str, tuple[Program, str]] = {}


def has(kind: str) -> Callable[[Program], Program]:
    def add(program: Program) -> Program:
        PROGRAMS[program.__name__] = program, kind
        return program

    return add


def ones_on(stream: torch.cuda.Stream, size: int) -> torch.Tensor:
    with torch.cuda.stream(stream):
        return torch.ones(size, device="cuda")


def ready(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.cuda()
    torch.cuda.synchronize()
    return tensor


@has("stream-race")
def use_before_the_other_stream_is_done(fixed: bool, size: int) -> None:
    side = torch.cuda.Stream()
    x = ones_on(side, size)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    assert x.sum().item() == size


@has("stream-race")
def query_is_ignored(fixed: bool, size: int) -> None:
    side, other = torch.cuda.Stream(), ready(torch.ones(1))
    x = ones_on(side, size)
    done = side.record_event()
    for _ in range(20):
        other.add_(1)
    while not done.query() and fixed:
        pass
    assert x.sum().item() == size


@has("stream-race")
def item_waits_for_another_stream(fixed: bool, size: int) -> None:
    side, x = torch.cuda.Stream(), ready(torch.ones(size))
    flag = ready(torch.ones(1))
    with torch.cuda.stream(side):
        x.mul_(2)
    with torch.cuda.stream(side if fixed else torch.cuda.Stream()):
        flag.item()
    x.add_(1)


@has("stream-race")
def overlapping_columns(fixed: bool, size: int) -> None:
    x = ready(torch.ones(size, 4))
    with torch.cuda.stream(torch.cuda.Stream()):
        x[:, : 2 if fixed else 3].zero_()
    x[:, 2:].zero_()


@has("stream-race")
def two_requests_share_a_slot(fixed: bool, size: int) -> None:
    cache, values = ready(torch.zeros(4, 2, size)), ready(torch.ones(size))
    pages, slots = ready(torch.tensor([[1], [1]])), ready(torch.tensor([[0], [fixed]]))
    for request in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            cache[pages[request], slots[request]] = values


@has("stream-race")
def backward_reads_what_another_stream_changes(fixed: bool, size: int) -> None:
    side, x = torch.cuda.Stream(), ready(torch.ones(size))
    weight = torch.ones(size, device="cuda", requires_grad=True)
    loss = (weight * x).sum()
    side.wait_stream(torch.cuda.current_stream())
    loss.backward()
    if fixed:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.zero_()


@has("block-reuse")
def record_stream_names_the_wrong_stream(fixed: bool, size: int) -> None:
    transfer, compute = torch.cuda.Stream(), torch.cuda.current_stream()
    x, other = ones_on(transfer, size), ones_on(transfer, size)
    compute.wait_stream(transfer)
    total = (x + other).sum()
    x.record_stream(compute if fixed else transfer)
    # The allocator polls for this block, which must not excuse the other one.
    other.record_stream(compute)
    addresses = {x.data_ptr(), other.data_ptr()}
    del x, other
    reused: list[torch.Tensor] = []
    while not addresses <= {x.data_ptr() for x in reused}:
        reused.append(ones_on(transfer, size))
    assert total.item() == 2 * size


@has("host-write")
def numpy_refills_a_pinned_source(fixed: bool, size: int) -> None:
    source = torch.ones(size).pin_memory()
    x = source.cuda(non_blocking=True)
    # The pinned allocator polls for this buffer, which must not excuse the other one.
    for _ in range(2):
        torch.ones(size).pin_memory().cuda(non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    source.numpy()[:] = 2
    assert x.sum().item() == size


@has("host-write")
def file_is_read_into_the_half_in_flight(fixed: bool, size: int) -> None:
    halves = torch.ones(2, size + 1).pin_memory()
    halves[0].cuda(non_blocking=True)
    with open("/dev/zero", "rb", buffering=0) as file:
        assert file.readinto(halves[int(fixed)].numpy().data) == halves[0].nbytes


@has("host-read")
def read_before_the_download_is_done(fixed: bool, size: int) -> None:
    result = torch.ones(size, device="cuda").to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.current_stream().synchronize()
    assert result.sum() == size


@has("freed-source")
def free_a_source_that_the_program_pinned(fixed: bool, size: int) -> None:
    source, runtime = torch.ones(size), torch.cuda.cudart()
    address = source.data_ptr()
    runtime.cudaHostRegister(address, source.nbytes, 0)
    x = source.cuda(non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    del source
    runtime.cudaHostUnregister(address)
    assert x.sum().item() == size


@has("device-pointer")
def ctypes_reads_device_memory(fixed: bool, size: int) -> None:
    x = ready(torch.ones(size))
    readable = x.cpu() if fixed else x
    assert ctypes.c_float.from_address(readable.data_ptr()).value == 1


if __name__ == "__main__":
    if sys.argv[1:2] not in [[name] for name in PROGRAMS]:
        sys.exit(f"{__doc__}\nThe names are:\n" + "\n".join(PROGRAMS))
    PROGRAMS[sys.argv[1]][0]("--fixed" in sys.argv, 1024)
