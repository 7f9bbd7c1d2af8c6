"""torch.cuda, as ordinary programs use it. Run these with `pytest --accel=cuda=2`."""

import io

import pytest
import torch
import torch.multiprocessing as mp
from torch.utils.data import DataLoader, TensorDataset

MIB = 1 << 20


def test_devices_have_the_profiles_properties():
    first, second = map(
        torch.cuda.get_device_properties, range(torch.cuda.device_count())
    )
    assert (first.name, first.total_memory) == ("NVIDIA H100 80GB HBM3", 85_017_493_504)
    assert (first.major, first.minor, first.multi_processor_count) == (9, 0, 132)
    assert (first.warp_size, first.max_threads_per_multi_processor) == (32, 2048)
    assert first.uuid.bytes != second.uuid.bytes
    assert torch.backends.cudnn.is_available()
    assert torch.cuda.is_bf16_supported()


def test_tensors_land_on_the_current_device():
    with torch.cuda.device(1):
        x = torch.arange(3, device="cuda")
    assert (x + 1).device == torch.device("cuda:1")
    assert x.to("cuda:0").tolist() == [0, 1, 2]


def test_streams_keep_their_priorities():
    assert torch.cuda.Stream(priority=-2).priority == -2


def test_events_time_a_sleep():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.cuda._sleep(198_000_000)
    end.record()
    assert not end.query()
    end.synchronize()
    assert start.elapsed_time(end) == pytest.approx(100, abs=1)


def test_results_live_in_the_caching_allocators_blocks():
    # cuBLAS's workspaces may have left room for the result in their segments.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    x = torch.ones(3 * MIB, device="cuda")
    allocated, (free, _) = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()
    y = x + 1
    assert torch.cuda.memory_allocated() - allocated == 12 * MIB
    assert free - torch.cuda.mem_get_info()[0] == 12 * MIB
    assert y.data_ptr() in [
        segment["address"] for segment in torch.cuda.memory_snapshot()
    ]


def test_running_out_of_memory_is_the_allocators_own_error():
    with pytest.raises(torch.OutOfMemoryError, match=r"total capacity of 79\.18 GiB"):
        torch.empty(81 << 30, dtype=torch.uint8, device="cuda")


def test_a_saved_generator_state_repeats_its_numbers():
    torch.manual_seed(1)
    state = torch.cuda.get_rng_state()
    first, second = (torch.rand(8, device="cuda") for _ in range(2))
    torch.cuda.set_rng_state(state)
    assert torch.rand(8, device="cuda").equal(first)
    assert not first.equal(second)
    assert torch.rand(8).equal(
        torch.rand(8, generator=torch.Generator().manual_seed(1))
    )


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(
    "wait",
    [torch.Tensor.item, torch.Tensor.cpu, torch.Tensor.nonzero, torch.Tensor.to_sparse],
)
def test_sync_debug_mode_sees_hidden_waits(wait):
    x = torch.ones(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        x.add_(1)
        with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
            wait(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: x + torch.ones(2, 2), "same device"),
        (lambda x: x.to_sparse().mm(torch.ones(2, 2)), "same device"),
        (lambda x: x + x.to("cuda:1"), "same device"),
        (
            lambda x: x.normal_(generator=torch.Generator()),
            "Expected a 'cuda' device type",
        ),
        (
            lambda x: torch.rand(2, generator=torch.Generator(x.device)),
            "Expected a 'cpu' device",
        ),
        (lambda x: x.numpy(), "can't convert cuda:0"),
        (lambda x: x.long() @ x.long(), "not implemented for 'Long'"),
        (lambda x: x.to("cuda:2"), "invalid device ordinal"),
    ],
)
def test_what_a_gpu_refuses_is_refused(action, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        action(torch.ones(2, 2, device="cuda"))


def test_the_profiler_sees_cpu_events_and_nvtx_ranges_run():
    with torch.profiler.profile() as profile, torch.cuda.nvtx.range("step"):
        torch.ones(2, device="cuda").mul(2)
    assert "aten::mul" in [event.name for event in profile.events()]


def test_a_saved_tensor_returns_to_its_device():
    file = io.BytesIO()
    torch.save(torch.arange(3, device="cuda:1"), file)
    file.seek(0)
    loaded = torch.load(file)
    assert (loaded.device.index, loaded.tolist()) == (1, [0, 1, 2])


def test_a_loader_with_workers_reuses_its_pinned_buffers():
    data = TensorDataset(torch.arange(400.0))
    total, addresses = torch.zeros((), device="cuda"), set()
    for (batch,) in DataLoader(data, batch_size=2, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        addresses.add(batch.data_ptr())
        total += batch.cuda(non_blocking=True).sum()
    assert total.item() == sum(range(400))
    assert len(addresses) < 20


def add_rank_plus_one(rank, shared):
    shared[rank] += torch.ones((), device="cuda") + rank
    torch.cuda.synchronize()


def test_spawned_processes_share_a_device_tensor():
    shared = torch.zeros(2, device="cuda")
    mp.spawn(add_rank_plus_one, args=(shared,), nprocs=2)
    assert shared.tolist() == [1, 2]
