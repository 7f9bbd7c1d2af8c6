"""Each racy program must report its hazard, and its correction must not."""

import ctypes
import runpy
import signal
import threading
from pathlib import Path

import pytest
import torch
from conftest import racy_and_fixed

GALLERY = runpy.run_path(Path(__file__).parents[3] / "examples/python/gallery.py")


def gallery_cases():
    for name, (program, kind) in GALLERY["PROGRAMS"].items():
        yield pytest.param(
            program, False, marks=pytest.mark.expect_hazard(kind), id=name
        )
        yield pytest.param(program, True, id=f"{name}-fixed")


@pytest.mark.parametrize("size", [4, 4 << 20])
@pytest.mark.parametrize(("program", "fixed"), list(gallery_cases()))
def test_the_gallery_at_any_size(program, fixed, size):
    torch.cuda.empty_cache()
    program(fixed, size)


@racy_and_fixed("stream-race")
def test_a_generic_events_query_orders_the_host_only_if_it_is_true(fixed):
    side, done = torch.cuda.Stream(), torch.Event()
    with torch.cuda.stream(side):
        x = torch.ones(4, device="cuda")
    done.record(side)
    while not done.query() and fixed:
        pass
    assert x.sum().item() == 4


@racy_and_fixed("host-write")
def test_a_thread_that_blocks_all_signals(fixed):
    def write():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        source.numpy()[6 if fixed else 1] = 2

    source = torch.ones(8).pin_memory()
    source[:4].cuda(non_blocking=True)
    thread = threading.Thread(target=write)
    thread.start()
    thread.join()
    assert source.sum() == 9


@racy_and_fixed("host-read")
def test_the_host_may_use_managed_memory_once_the_device_is_done(fixed):
    runtime, memory = ctypes.CDLL(None), ctypes.POINTER(ctypes.c_uint8)()
    size = ctypes.c_size_t(64)
    assert runtime.cudaMallocManaged(ctypes.byref(memory), size, 1) == 0
    memory[0] = 1
    assert runtime.cudaMemsetAsync(memory, 7, size, None) == 0
    if fixed:
        torch.cuda.synchronize()
    assert memory[0] == 7
    assert runtime.cudaFree(memory) == 0


def test_memory_that_was_never_written_holds_nan():
    torch.zeros(1 << 20, device="cuda")
    x = torch.empty(1 << 20, device="cuda")
    x[0] = 0
    assert x[1:].isnan().all()


def test_autograd_orders_its_own_streams():
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    x = torch.ones(8, device="cuda", requires_grad=True)
    for _ in range(3):
        doubled = x * 2
        side.wait_stream(main)
        with torch.cuda.stream(side):
            tripled = doubled * 3
        main.wait_stream(side)
        (doubled + tripled).to("cuda:1").sum().backward()
    assert x.grad.tolist() == [24] * 8
