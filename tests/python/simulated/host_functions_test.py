"""A host function runs in its stream's order, on another thread, and orders nothing for the host."""

import ctypes
import threading
import time

import pytest
import torch
from conftest import racy_and_fixed


@pytest.fixture
def launch(runtime):
    kept = []

    def launch(stream, function):
        kept.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function()))
        runtime.cudaLaunchHostFunc(stream, kept[-1], None)

    yield launch
    torch.cuda.synchronize()


@pytest.fixture
def side():
    return torch.cuda.Stream()


@pytest.fixture
def ones():
    tensor = torch.ones(4, device="cuda")
    torch.cuda.synchronize()
    return tensor


def test_it_may_wait_for_the_thread_that_launched_it(launch, runtime, side, ones):
    go, host, back = threading.Event(), *[torch.zeros(4).pin_memory() for _ in "ab"]
    launch(side, lambda: go.wait(20) and host.fill_(7))
    runtime.copy(ones, host, side)
    runtime.copy(back, ones, side)
    with torch.cuda.stream(side):
        other = torch.ones(4, device="cuda") + 1
    assert not any(side.query() for _ in range(100))
    go.set()
    side.synchronize()
    assert (back.tolist(), other.tolist()) == ([7] * 4, [2] * 4)


def test_functions_keep_the_order_of_their_streams_and_events(launch, side):
    order, other = [], torch.cuda.Stream()
    launch(side, lambda: time.sleep(0.1) or order.append(1))
    launch(side, lambda: order.append(2))
    other.wait_stream(side)
    launch(other, lambda: order.append(3))
    while not other.query():
        time.sleep(0.001)
    assert order == [1, 2, 3]


def test_a_tensors_copy_sees_what_an_earlier_function_wrote(launch, side):
    host = torch.zeros(4).pin_memory()
    launch(side, lambda: time.sleep(0.1) or host.fill_(7))
    with torch.cuda.stream(side):
        assert host.cuda(non_blocking=True).tolist() == [7] * 4


def test_a_download_to_pageable_memory_comes_after_it(launch, runtime, side, ones):
    host = torch.zeros(4)
    launch(side, lambda: time.sleep(0.1) or host.fill_(7))
    runtime.copy(host, ones, side)
    assert host.tolist() == [1] * 4


def test_a_callback_is_given_its_stream(runtime, side):
    calls = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        lambda *arguments: calls.append((*arguments, threading.get_ident()))
    )
    runtime.cudaStreamAddCallback(side, callback, 5, 0)
    torch.cuda.synchronize()
    ((stream, status, argument, thread),) = calls
    assert (stream, status, argument) == (side.cuda_stream, 0, 5)
    assert thread != threading.get_ident()


def test_it_may_not_call_cuda(launch, side):
    codes = []
    launch(side, lambda: codes.append(ctypes.CDLL(None).cudaDeviceSynchronize()))
    side.synchronize()
    assert codes == [800]  # cudaErrorNotPermitted.


@racy_and_fixed("host-read")
def test_it_does_not_wait_for_the_host(launch, runtime, side, ones, fixed):
    host, ran = torch.zeros(4).pin_memory(), threading.Event()
    runtime.copy(host, ones, side)
    launch(side, ran.set)
    assert ran.wait(20)
    if fixed:
        side.synchronize()
    assert host.sum() == 4


@racy_and_fixed("stream-race")
def test_it_does_not_order_other_streams(launch, side, ones, fixed):
    with torch.cuda.stream(side):
        ones.add_(1)
    launch(side, lambda: None)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    assert ones.sum().item() == 8


@racy_and_fixed("host-read")
@pytest.mark.parametrize("size", [4, 4 << 20])
def test_its_accesses_are_its_streams(launch, side, size, fixed):
    go, sums = threading.Event(), []
    host = torch.ones(size, device="cuda").to("cpu", non_blocking=True)
    if fixed:
        side.wait_stream(torch.cuda.current_stream())
    launch(side, lambda: go.wait(20) and sums.append(host.sum().item()))
    # The function could as well have run before this wait.
    torch.cuda.current_stream().synchronize()
    go.set()
    side.synchronize()
    assert sums == [size]


def test_a_graph_calls_it_at_each_replay(launch):
    host, total = torch.zeros(4).pin_memory(), torch.zeros(4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch(torch.cuda.current_stream(), lambda: host.add_(1))
        total += host.cuda(non_blocking=True)
    for _ in range(3):
        graph.replay()
    assert total.tolist() == [1 + 2 + 3] * 4


@pytest.mark.parametrize("size", [4, 10 << 20])
def test_a_copy_behind_it_outlasts_its_sources_block(launch, runtime, side, size):
    go, host = threading.Event(), torch.zeros(size).pin_memory()
    with torch.cuda.stream(side):
        source = torch.ones(size, device="cuda")
        launch(side, lambda: go.wait(20))
        runtime.copy(host, source, side)
        del source
        successor = torch.empty(size, device="cuda")
        go.set()
        successor.zero_()
    side.synchronize()
    assert host.min() == 1


def test_it_may_change_registered_memory_between_copies(launch, runtime, side, ones):
    go, host = threading.Event(), torch.frombuffer(bytearray(16), dtype=torch.float)
    runtime.cudaHostRegister(host, 16, 0)
    runtime.copy(ones, host, side)
    launch(side, lambda: go.wait(20) and host.fill_(7))
    runtime.copy(ones, host, side)
    go.set()
    side.synchronize()
    runtime.cudaHostUnregister(host)
    assert ones.tolist() == [7] * 4


@pytest.mark.expect_hazard("host-write")
def test_its_race_with_a_copy_outlasts_a_repeat_of_that(launch, side):
    go, host = threading.Event(), torch.ones(4).pin_memory()
    host.cuda(non_blocking=True)
    launch(side, lambda: go.wait(20) and host.fill_(7))
    host.cuda(non_blocking=True)
    go.set()
    side.synchronize()
