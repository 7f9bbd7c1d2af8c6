"""When a copy is over, and what it is ordered with."""

import ctypes
import mmap

import pytest
import torch
import torch.cuda.nccl
from conftest import racy_and_fixed, resident_bytes


def test_an_upload_that_is_rearranged_on_the_host_is_done_with_its_source():
    row, table = torch.ones(4).pin_memory(), torch.empty(3, 4, device="cuda")
    table.copy_(row, non_blocking=True)
    row.zero_()
    images = torch.ones(2, 3, 4, 4, dtype=torch.uint8)
    images = images.contiguous(memory_format=torch.channels_last).pin_memory()
    converted = images.to("cuda", torch.float, non_blocking=True)
    images.zero_()
    assert (table.sum().item(), converted.sum().item()) == (12, 96)


@pytest.mark.expect_hazard("host-write")
def test_a_contiguous_upload_is_converted_on_the_device():
    source = torch.ones(4, dtype=torch.uint8).pin_memory()
    source.to("cuda", torch.float, non_blocking=True)
    source.zero_()


def test_a_peer_copy_is_ordered_with_all_of_both_devices_work(runtime):
    source, target = torch.zeros(4, device="cuda:0"), torch.zeros(4, device="cuda:1")
    torch.cuda.synchronize(0)
    with torch.cuda.stream(torch.cuda.Stream(0)):
        source.add_(1)
    runtime.cudaMemcpyPeer(target, 1, source, 0, 16)
    unused = ctypes.c_void_p()
    with torch.cuda.device(1):
        runtime.cudaStreamCreateWithFlags(ctypes.byref(unused), 1)
        with torch.cuda.stream(torch.cuda.ExternalStream(unused.value)):
            assert target.tolist() == [1] * 4


@racy_and_fixed("stream-race")
def test_a_blocking_upload_is_over_only_if_its_source_is_pinned(runtime, fixed):
    source, x = torch.ones(4, pin_memory=fixed), torch.empty(4, device="cuda")
    runtime.cudaMemcpy(x, source, 16, 1)
    source.zero_()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert x.tolist() == [1] * 4


@pytest.fixture
def registered(runtime):
    """Three pages, less a little at each end."""
    memory = torch.frombuffer(mmap.mmap(-1, 3 * 4096), dtype=torch.uint8)[8:-8]
    memory = torch.from_numpy(memory.numpy())
    runtime.cudaHostRegister(memory, memory.nbytes, 0)
    yield memory
    runtime.cudaHostUnregister(memory)


@racy_and_fixed("host-read")
def test_a_read_of_registered_memory(registered, fixed):
    registered.copy_(torch.ones_like(registered, device="cuda"), non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    assert registered.sum() == len(registered)


@racy_and_fixed("host-write")
@pytest.mark.parametrize("index", [0, 5000, -1])
def test_a_write_to_any_byte_of_registered_memory(registered, index, fixed):
    registered.cuda(non_blocking=not fixed)
    registered[index] = 1
    torch.cuda.synchronize()


@pytest.fixture
def rows_in_flight(runtime, registered):
    """Eight rows of registered memory. The first half of each is being uploaded."""
    rows = registered.view(8, -1)
    pitch = rows.stride(0)
    width = pitch // 2
    target = torch.empty(8, width, dtype=torch.uint8, device="cuda")
    by_address, stream = 4, torch.cuda.current_stream()
    runtime.cudaMemcpy2DAsync(target, width, rows, pitch, width, 8, by_address, stream)
    yield rows
    torch.cuda.synchronize()


@racy_and_fixed("host-write")
@pytest.mark.parametrize("row", [0, 1, 4, 7])
def test_a_write_to_any_row_of_registered_memory(rows_in_flight, row, fixed):
    if fixed:
        torch.cuda.synchronize()
    rows_in_flight[row, 3] = 1
    torch.cuda.synchronize()


def test_the_host_may_write_between_the_rows(rows_in_flight):
    rows_in_flight[:, -1] = 1
    torch.cuda.synchronize()
    assert rows_in_flight.sum() == 8


@pytest.mark.parametrize("function", ["memcmp", "strlen", "memchr"])
@racy_and_fixed("host-read")
def test_scanning_a_row_beside_one_in_flight(function, fixed):
    rows = torch.zeros(3, 8, dtype=torch.uint8).pin_memory()
    for neighbour in 0, 2:
        rows[neighbour].copy_(
            torch.ones_like(rows[0], device="cuda"), non_blocking=True
        )
    row = ctypes.c_void_p(rows[1 if fixed else 2].data_ptr())
    arguments = {"memcmp": [bytes(8), 8], "strlen": [], "memchr": [9, 8]}[function]
    assert (ctypes.CDLL(None)[function](row, *arguments) == 0) or not fixed


def test_the_pinned_allocators_event_after_a_raw_collective_is_its_own():
    tensors = [torch.ones(4, device=f"cuda:{i}") for i in range(2)]
    staging = torch.ones(1 << 15).pin_memory()
    staging.cuda(non_blocking=True)
    address = staging.data_ptr()
    torch.cuda.nccl.all_reduce(tensors)
    del staging
    later = [torch.ones(1 << 15).pin_memory() for _ in range(8)]
    assert address in [tensor.data_ptr() for tensor in later]


def test_a_stream_for_each_request_takes_an_old_streams_place(runtime):
    x, handle = torch.ones(4, device="cuda"), ctypes.c_void_p()
    torch.cuda.synchronize()
    before = resident_bytes()
    for _ in range(5000):
        runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 1)
        runtime.cudaMemsetAsync(x, 0, 16, handle)
        runtime.cudaStreamSynchronize(handle)
        runtime.cudaStreamDestroy(handle)
    assert resident_bytes() - before < 4_000_000


def test_reading_a_file_into_registered_memory_beside_a_copy(registered, tmp_path):
    (tmp_path / "batch").write_bytes(b"\1" * 6000)
    registered[6000:].cuda(non_blocking=True)
    with (tmp_path / "batch").open("rb", buffering=0) as file:
        assert file.readinto(registered[:6000].numpy()) == 6000
