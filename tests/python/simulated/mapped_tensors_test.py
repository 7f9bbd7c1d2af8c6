"""Device tensors whose storage is pinned host memory."""

from types import SimpleNamespace

import pytest
import torch
from conftest import racy_and_fixed, resident_bytes


def mapped_onto(pinned):
    interface = {
        "data": (pinned.data_ptr(), False),
        "shape": tuple(pinned.shape),
        "typestr": pinned.numpy().dtype.str,
        "version": 2,
    }
    owner = SimpleNamespace(__cuda_array_interface__=interface, pinned=pinned)
    mapped = torch.as_tensor(owner, device="cuda:0")
    assert mapped.is_cuda and mapped.data_ptr() == pinned.data_ptr()
    return mapped


def pinned_and_mapped(values):
    pinned = values.pin_memory()
    return pinned, mapped_onto(pinned)


READS = {
    "an operator": lambda x: x * 2,
    "a product": lambda x: x @ x.T,
    "a clone": lambda x: x.clone(),
    "a strided copy": lambda x: x.T.contiguous(),
    "a list": lambda x: torch.cat([x, x]),
    "a result that the host waits for": lambda x: x.nonzero(),
    "a sparse result": lambda x: x.to_sparse().to_dense(),
    "a download": lambda x: x.cpu(),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_operators_read_what_the_host_wrote(read):
    pinned, mapped = pinned_and_mapped(torch.zeros(3, 4))
    pinned.copy_(torch.arange(12.0).view(3, 4))
    assert torch.equal(read(mapped).cpu(), read(pinned))


@racy_and_fixed("host-read")
def test_the_host_waits_before_it_reads_what_operators_wrote(fixed):
    pinned, mapped = pinned_and_mapped(torch.zeros(4))
    mapped.copy_(torch.arange(4.0, device="cuda"))
    mapped.add_(1)
    if fixed:
        torch.cuda.synchronize()
    assert pinned.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
@racy_and_fixed("host-write")
def test_the_host_waits_before_it_refills_the_buffer(fixed, device):
    pinned, mapped = pinned_and_mapped(torch.ones(4))
    copy = mapped.to(device, copy=True)
    if fixed:
        torch.cuda.synchronize(device)
    pinned.zero_()
    assert copy.sum().item() == 4


@racy_and_fixed("host-write")
def test_another_buffers_upload_does_not_end_the_use(fixed):
    pinned, mapped = pinned_and_mapped(torch.ones(4))
    doubled = mapped * 2
    torch.ones(4).pin_memory().to("cuda", non_blocking=True)
    # The pinned allocator polls the upload's event here.
    torch.ones(4).pin_memory()
    if fixed:
        torch.cuda.synchronize()
    pinned.zero_()
    assert doubled.sum().item() == 8


def test_an_operators_write_to_registered_memory_is_not_the_hosts(runtime):
    host = torch.frombuffer(bytearray(16), dtype=torch.float32)
    runtime.cudaHostRegister(host, host.nbytes, 0)
    mapped = mapped_onto(host)
    before = mapped + 1
    torch.add(mapped, 2, out=mapped)
    torch.cuda.synchronize()
    runtime.cudaHostUnregister(host)
    assert (before.tolist(), host.tolist()) == ([1] * 4, [2] * 4)


@racy_and_fixed("host-write")
def test_a_write_to_a_column_of_registered_memory(runtime, fixed):
    host = torch.frombuffer(bytearray(64), dtype=torch.float32).view(4, 4)
    runtime.cudaHostRegister(host, host.nbytes, 0)
    column = mapped_onto(host)[:, 0] + 1
    host[2, 1 if fixed else 0] = 5
    torch.cuda.synchronize()
    runtime.cudaHostUnregister(host)
    assert column.tolist() == [1] * 4


@pytest.fixture
def table(runtime):
    """Registered memory that cannot be guarded, since it begins inside a tensor."""
    rows = torch.zeros(1025, 4096)[1:]
    runtime.cudaHostRegister(rows, rows.nbytes, 0)
    yield rows
    torch.cuda.synchronize()
    runtime.cudaHostUnregister(rows)


@pytest.mark.parametrize("downloads_first", [False, True])
@racy_and_fixed("host-write")
def test_a_download_beside_a_column_changes_no_verdict(table, downloads_first, fixed):
    mapped, ones = mapped_onto(table), torch.ones(4095, device="cuda")
    if downloads_first:
        table[5, 1:].copy_(ones, non_blocking=True)
    column = mapped[:, 0] + 1
    table[9, 1 if fixed else 0] = 7
    if not downloads_first:
        table[5, 1:].copy_(ones, non_blocking=True)
    torch.cuda.synchronize()
    assert (column.sum().item(), table[5].sum().item()) == (1024, 4095)


def test_a_lookup_costs_the_host_only_its_own_rows(table):
    mapped, ends = mapped_onto(table), torch.tensor([0, 1023], device="cuda")
    mapped[ends]
    before = resident_bytes()
    for _ in range(50):
        mapped[ends]
    assert resident_bytes() - before < 5 * table.nbytes


@racy_and_fixed("stream-race")
def test_two_streams_need_a_wait(fixed):
    _, mapped = pinned_and_mapped(torch.zeros(4))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        mapped.fill_(2)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    assert mapped.sum().item() == 8


def test_the_host_may_write_what_the_device_does_not_read():
    pinned, mapped = pinned_and_mapped(torch.ones(4, 8))
    index = torch.tensor([0, 3], device="cuda")
    rows, column = mapped[index], mapped[:, 0] + 1
    pinned[1:3, 1:] = 0
    assert (rows.sum().item(), column.sum().item()) == (16, 8)


def test_a_custom_operator_writes_to_one():
    @torch.library.custom_op(
        "accel_test::increment_", mutates_args=["x"], device_types="cuda"
    )
    def increment_(x: torch.Tensor) -> None:
        x.add_(1)

    pinned, mapped = pinned_and_mapped(torch.zeros(2))
    increment_(mapped)
    torch.cuda.synchronize()
    assert pinned.tolist() == [1, 1]
