"""XPU, MLU and MUSA, whose modules follow torch.cuda."""

import collections
import gc
import importlib.util
import random

import pytest
import torch

VENDOR = torch.accelerator.current_accelerator().type
MODULE = torch.get_device_module(VENDOR)
MIB = 1 << 20
pytestmark = pytest.mark.skipif(VENDOR == "mps", reason="torch.mps has none of this")


def allocate(size, index=1):
    return torch.empty(size, dtype=torch.uint8, device=f"{VENDOR}:{index}")


@pytest.fixture
def empty_allocator():
    gc.collect()
    MODULE.init() if hasattr(MODULE, "init") else MODULE.current_device()
    MODULE.empty_cache()
    MODULE.reset_peak_memory_stats(1)


def test_a_streams_block_switches_its_device_and_puts_both_back():
    home, far, side = (
        MODULE.current_stream(),
        MODULE.current_stream(1),
        MODULE.Stream(1),
    )
    with MODULE.stream(side):
        assert (MODULE.current_device(), MODULE.current_stream()) == (1, side)
    assert (MODULE.current_stream(), MODULE.current_stream(1)) == (home, far)


def test_priorities_are_the_vendors():
    low, high = MODULE.Stream.priority_range()
    assert (low, high) == ((1, -1) if VENDOR == "xpu" else (0, -3))
    for priority in range(high, low + 1):
        assert MODULE.Stream(priority=priority).priority == priority
    assert MODULE.Stream(priority=-99).priority == high
    assert MODULE.current_stream().priority == 0


def test_an_event_belongs_to_the_device_that_records_it():
    event = MODULE.Event()
    assert event.device is None
    assert MODULE.Stream(1).record_event(event).device == torch.device(VENDOR, 1)


def test_devices_are_named_as_the_vendor_names_them():
    for name in 1, f"{VENDOR}:1", torch.device(VENDOR, 1):
        with MODULE.device(name):
            assert torch.ones(1, device=VENDOR).device.index == 1
    with pytest.raises(ValueError, match=f"Expected a {VENDOR} device, but got: cuda"):
        MODULE.synchronize("cuda")
    with pytest.raises(RuntimeError, match="invalid device ordinal 2"):
        MODULE.set_device(2)
    assert MODULE.get_device_properties(1).total_memory == MODULE.mem_get_info(1)[1]


@pytest.mark.parametrize("size", [0, 2, 64])
def test_a_resized_storage_keeps_what_fits(size):
    storage = torch.arange(4, dtype=torch.uint8, device=VENDOR).untyped_storage()
    assert storage.resize_(size).nbytes() == size
    assert storage.cpu().tolist()[:4] == [0, 1, 2, 3][:size]


def test_a_segments_size_is_the_vendors(empty_allocator):
    x = allocate(1)
    assert MODULE.memory_allocated(1) == 512
    assert MODULE.memory_reserved(1) == (32 if VENDOR == "mlu" else 2) * MIB
    assert torch.accelerator.memory_reserved(x.device) == MODULE.memory_reserved(1)


def test_the_statistics_are_those_of_the_blocks(empty_allocator):
    choose, live = random.Random(0), []
    for _ in range(300):
        if live and choose.random() < 0.45:
            live.pop(choose.randrange(len(live)))
        else:
            live.append(allocate(choose.randrange(1, choose.choice([MIB, 40 * MIB]))))
        counted = collections.Counter()
        for segment in MODULE.memory_snapshot():
            for block in segment["blocks"] if segment["device"] == 1 else []:
                is_fragment = block["size"] < segment["total_size"]
                name = "active" if block["state"] != "inactive" else "inactive_split"
                if name == "active" or is_fragment:
                    counted.update({name: 1, f"{name}_bytes": block["size"]})
        for stats in MODULE.memory_stats(1), torch.accelerator.memory_stats(1):
            for name in (
                "active",
                "active_bytes",
                "inactive_split",
                "inactive_split_bytes",
            ):
                assert stats[f"{name}.all.current"] == counted[name], name


def test_a_sleep_holds_a_recorded_block(empty_allocator):
    side, x = MODULE.Stream(1), allocate(512)
    address = x.data_ptr()
    with MODULE.stream(side):
        torch._C._xpu_sleep(1000) if VENDOR == "xpu" else MODULE._sleep(1000)
    x.record_stream(side)
    del x
    other = allocate(512)
    assert other.data_ptr() != address
    side.synchronize()
    assert allocate(512).data_ptr() == address


def test_the_allocators_settings_count(empty_allocator):
    settings = "roundup_power2_divisions:4,max_split_size_mb:100"
    torch._C._accelerator_setAllocatorSettings(settings)
    try:
        # The steps from 128 are 160, 192, 224 and 256.
        x = allocate(130 * MIB)
        assert MODULE.memory_allocated(1) == 160 * MIB
        assert MODULE.memory_stats(1)["max_split_size"] == 100 * MIB
        assert MODULE.memory_stats(1)["oversize_allocations.current"] == 1
        del x
        allocate(80 * MIB)
        assert MODULE.memory_reserved(1) == 240 * MIB
    finally:
        torch._C._accelerator_setAllocatorSettings("")


def test_the_history_names_the_lines(empty_allocator):
    MODULE.memory._record_memory_history(stacks="python")
    try:
        x = allocate(1000)
        del x
        MODULE.empty_cache()
        with pytest.raises(torch.OutOfMemoryError):
            allocate(1 << 40)
        events = MODULE.memory._snapshot()["device_traces"][1]
    finally:
        MODULE.memory._record_memory_history(None)
    assert [(e["action"], [f["name"] for f in e["frames"][:1]]) for e in events] == [
        ("segment_alloc", ["allocate"]),
        ("alloc", ["allocate"]),
        ("free_requested", ["test_the_history_names_the_lines"]),
        ("free_completed", ["test_the_history_names_the_lines"]),
        ("segment_free", []),
        ("oom", ["allocate"]),
    ]


def test_what_is_not_modelled_fails_by_name():
    with pytest.raises(NotImplementedError, match="Graph is not|graph is not"):
        getattr(MODULE, f"{VENDOR.upper()}Graph")()
    with pytest.raises(NotImplementedError, match="sharing an event"):
        MODULE.Event.from_ipc_handle(0, b"")


@pytest.mark.skipif(VENDOR != "xpu", reason="only XPU has these")
def test_xpus_trace_callbacks():
    from torch.xpu import _gpu_trace

    calls = []
    torch._C._activate_gpu_trace()
    _gpu_trace.register_callback_for_event_record(lambda *ids: calls.append(ids))
    stream = torch.xpu.Stream()
    event = stream.record_event()
    assert calls == [(event.sycl_event, stream.sycl_queue)]
    assert torch.xpu.get_stream_from_external(stream.sycl_queue) == stream


@pytest.mark.skipif(VENDOR == "xpu", reason="XPU is no plug-in")
class TestPlugIn:
    def test_tensors_and_modules_get_the_vendors_methods(self):
        x = getattr(torch.ones(2), VENDOR)(1)
        assert getattr(x, f"is_{VENDOR}") and x.device.index == 1
        assert isinstance(x, MODULE.FloatTensor)
        assert not isinstance(x, MODULE.HalfTensor)
        assert (
            torch.ones(2).type(MODULE.HalfTensor).type() == f"torch.{VENDOR}.HalfTensor"
        )
        assert MODULE.LongTensor(2, 3).shape == (2, 3)
        assert getattr(torch.nn.Linear(1, 1), VENDOR)().bias.device.type == VENDOR

    def test_each_has_only_its_own_surface(self):
        only_mlu = ["init", "memory_cached", "caching_allocator_alloc", "cnrt"]
        only_musa = ["get_arch_list", "is_tf32_supported", "MemPool", "musart"]
        for name in [*only_mlu, *only_musa, "utilization", "nvtx"]:
            owned = only_mlu if VENDOR == "mlu" else only_musa
            assert hasattr(MODULE, name) == (name in owned), name
        with pytest.raises(TypeError):
            MODULE.get_device_properties()
        assert not hasattr(MODULE.get_device_properties(0), "warp_size")

    def test_an_unknown_allocator_setting_is_a_runtime_error(self):
        with pytest.raises(RuntimeError, match="foo"):
            MODULE.memory._set_allocator_settings("foo:1")

    def test_a_setting_of_the_vendors_own_is_ignored_aloud(self):
        own = "use_linear_memory:True" if VENDOR == "mlu" else "cpu:unified"
        with pytest.warns(UserWarning, match="not simulated"):
            MODULE.memory._set_allocator_settings(f"{own},max_split_size_mb:100")
        assert MODULE.memory_stats()["max_split_size"] == 100 * MIB
        MODULE.memory._set_allocator_settings("")

    def test_the_history_takes_its_older_arguments(self):
        MODULE.memory._record_memory_history(True, trace_alloc_max_entries=2)
        allocate(1)
        events = MODULE.memory._snapshot()["device_traces"][1]
        MODULE.memory._record_memory_history(False)
        assert [e["action"] for e in events] == ["free_requested", "free_completed"]

    def test_each_stream_can_be_wrapped(self):
        for stream in MODULE.default_stream(), MODULE.Stream():
            assert MODULE.ExternalStream(getattr(stream, f"{VENDOR}_stream")) == stream

    def test_submodules_can_be_imported(self):
        name = "torch_mlu.mlu.amp" if VENDOR == "mlu" else "torch_musa.core.amp"
        assert importlib.import_module(name).autocast is MODULE.amp.autocast
        assert importlib.util.find_spec(f"torch.{VENDOR}") is not None
        with pytest.raises(
            NotImplementedError, match="ccl is not simulated|cncl is not"
        ):
            (MODULE.cncl if VENDOR == "mlu" else MODULE.mccl).version()

    def test_the_summary_is_the_vendors(self):
        summary = MODULE.memory_summary()
        assert f"{VENDOR.upper():4} OOMs" in summary and "CUDA" not in summary

    def test_float64_is_narrowed_only_on_mlu(self):
        tenth = torch.tensor(0.1, dtype=torch.float64).to(VENDOR).item()
        assert (tenth == 0.1) == (VENDOR == "musa")
