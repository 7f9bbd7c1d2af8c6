"""What holds on each of XPU, MPS, MLU and MUSA. Run this folder under each --accel."""

import copy
import io

import pytest
import torch

VENDOR = torch.accelerator.current_accelerator().type
MODULE = torch.get_device_module(VENDOR)
RELEASE = int(torch.__version__.split(".")[1])
needs_streams = pytest.mark.skipif(
    VENDOR == "mps" and RELEASE < 15, reason="MPS has one queue"
)


def test_there_is_no_cuda():
    assert not torch.cuda.is_available()
    assert not torch.backends.cuda.is_built()
    assert torch.version.cuda is None
    with pytest.raises(AssertionError, match="not compiled with CUDA"):
        torch.ones(1).cuda()
    assert torch.backends.cudnn.version() is None
    assert not torch.distributed.is_nccl_available()
    for call in torch.cuda.Event, torch.cuda.Stream, torch.cuda.nvtx.range_pop:
        with pytest.raises(RuntimeError, match="this needs CUDA"):
            call()


def test_only_this_vendor_is_there():
    assert MODULE.is_available() and torch.accelerator.is_available()
    assert torch.accelerator.device_count() == (1 if VENDOR == "mps" else 2)
    assert torch.xpu.is_available() == (VENDOR == "xpu")
    assert torch.backends.mps.is_available() == (VENDOR == "mps")
    for other in {"mlu", "musa"} - {VENDOR}:
        with pytest.raises(ModuleNotFoundError):
            __import__(f"torch_{other}")


LAYERS = {
    "convolution": lambda: torch.nn.Sequential(
        torch.nn.Conv1d(4, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.GroupNorm(2, 4)
    ),
    "transformer": lambda: torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
    "lstm": lambda: torch.nn.LSTM(8, 8),
    "gru": lambda: torch.nn.GRU(8, 8),
    "rms_norm": lambda: torch.nn.RMSNorm(8),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("foreach", [False, True])
def test_a_layer_trains_as_on_the_cpu(name, foreach):
    def step(layer, device):
        optimizer = torch.optim.SGD(layer.to(device).parameters(), 0.1, foreach=foreach)
        output = layer(torch.linspace(-2, 3, 64).view(2, 4, 8).to(device))
        output[0].sin().sum().backward()
        optimizer.step()
        return [parameter.cpu() for parameter in layer.parameters()]

    layer = LAYERS[name]()
    expected = step(copy.deepcopy(layer), "cpu")
    torch.testing.assert_close(step(layer, VENDOR), expected, atol=1e-4, rtol=1e-4)


def test_autocast_and_the_scaler_skip_an_overflowed_step():
    layer = torch.nn.Linear(2, 1).to(VENDOR)
    before = layer.weight.clone()
    scaler = torch.amp.GradScaler(VENDOR, init_scale=2.0**30)
    with torch.autocast(VENDOR, torch.float16):
        output = layer(torch.ones(2, device=VENDOR))
    assert output.dtype == torch.float16
    scaler.scale(output.sum()).backward()
    scaler.step(torch.optim.SGD(layer.parameters(), 1))
    scaler.update()
    assert scaler.get_scale() == 2.0**29
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize("source", ["cpu", VENDOR])
@pytest.mark.parametrize("target", [None, "cpu", VENDOR, f"{VENDOR}:0"])
def test_saving_and_loading(source, target):
    file = io.BytesIO()
    torch.save(torch.arange(6.0, device=source)[2:], file)
    file.seek(0)
    loaded = torch.load(file, map_location=target)
    assert loaded.device.type == torch.device(target or source).type
    assert loaded.tolist() == [2, 3, 4, 5]


def test_a_deep_copy_has_its_own_storage():
    x = torch.arange(4.0, device=VENDOR)
    twin = copy.deepcopy(x)
    x.zero_()
    assert twin.tolist() == [0, 1, 2, 3]


def test_seeds_and_states_repeat_the_numbers():
    def draw():
        return torch.rand(4, device=VENDOR).tolist()

    torch.manual_seed(3)
    state = MODULE.get_rng_state()
    first = draw()
    assert draw() != first
    MODULE.set_rng_state(state)
    assert draw() == first
    own = torch.Generator(VENDOR).manual_seed(3)
    assert torch.rand(4, device=VENDOR, generator=own).tolist() == first


@pytest.mark.skipif(VENDOR == "mps", reason="a loader pins nothing for MPS")
def test_a_loader_with_forked_workers_pins_its_batches():
    torch.ones(1, device=VENDOR)
    (batch,) = torch.utils.data.DataLoader(
        range(4), batch_size=4, pin_memory=True, num_workers=1
    )
    assert batch.is_pinned()
    assert batch.to(VENDOR, non_blocking=True).sum() == 6


def test_events_time_the_work_between_them():
    start, end = MODULE.Event(enable_timing=True), MODULE.Event(enable_timing=True)
    start.record()
    torch.ones(1 << 16, device=VENDOR).exp()
    end.record()
    assert not end.query()
    torch.accelerator.synchronize()
    assert end.query()
    assert start.elapsed_time(end) > 0


@needs_streams
@pytest.mark.parametrize("generic", [False, True])
@pytest.mark.parametrize(
    "waits", [True, pytest.param(False, marks=pytest.mark.expect_hazard("stream-race"))]
)
def test_a_stream_must_be_waited_for(generic, waits):
    side = torch.Stream(VENDOR) if generic else MODULE.Stream()
    with side if generic else MODULE.stream(side):
        x = torch.ones(4, device=VENDOR)
    if waits:
        MODULE.current_stream().wait_stream(side)
    assert x.sum() == 4


@needs_streams
@pytest.mark.parametrize(
    "records",
    [True, pytest.param(False, marks=pytest.mark.expect_hazard("block-reuse"))],
)
def test_a_block_is_held_for_its_recorded_stream(records):
    side = MODULE.Stream()
    with MODULE.stream(side):
        x = torch.ones(4, device=VENDOR)
    side.synchronize()
    total = x.sum()
    if records:
        x.record_stream(MODULE.current_stream())
    del x
    with MODULE.stream(side):
        torch.zeros(4, device=VENDOR)
    assert total == 4


def test_the_profiler_sees_device_memory():
    # Older releases of MPS would give out a larger freed block whole.
    MODULE.empty_cache()
    cpu = torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[cpu], profile_memory=True) as profile:
        torch.empty(1024, device=VENDOR)
    events = profile.profiler.kineto_results.events()
    assert [e.nbytes() for e in events if e.name() == "[memory]"] == [4096, -4096]


@pytest.mark.skipif(VENDOR == "mps", reason="MPS has no graphs")
def test_nothing_is_being_captured():
    assert MODULE.is_current_stream_capturing() is False


def test_running_out_of_memory():
    with pytest.raises(RuntimeError, match="Tried to allocate 512.00 GiB") as caught:
        torch.empty(512 << 30, dtype=torch.uint8, device=VENDOR)
    assert caught.type is (RuntimeError if VENDOR == "mps" else torch.OutOfMemoryError)


def test_a_memory_fraction_is_a_limit():
    MODULE.empty_cache()
    MODULE.set_per_process_memory_fraction(0.01)
    try:
        with pytest.raises(RuntimeError, match="out of memory"):
            torch.empty(1 << 30, dtype=torch.uint8, device=VENDOR)
    finally:
        MODULE.set_per_process_memory_fraction(1.0)
    assert torch.empty(1 << 30, dtype=torch.uint8, device=VENDOR).numel() == 1 << 30


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_runs_with_gradients_off(layer, mode):
    on_cpu, x = layer(4, 4).eval(), torch.rand(3, 1, 4)
    on_device = copy.deepcopy(on_cpu).to(VENDOR)
    with mode():
        result = on_device(x.to(VENDOR))[0]
        torch.testing.assert_close(result.cpu(), on_cpu(x)[0])
    assert not result.requires_grad
