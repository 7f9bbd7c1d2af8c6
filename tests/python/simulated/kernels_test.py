"""Triton's kernels among PyTorch's operators, streams and graphs."""

import ctypes
import runpy
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from conftest import racy_and_fixed

GALLERY = runpy.run_path(
    Path(__file__).parents[3] / "examples/python/kernel_gallery.py"
)


def gallery_cases():
    for program, kind in GALLERY["PROGRAMS"].items():
        yield pytest.param(program, False, marks=pytest.mark.expect_hazard(kind))
        yield pytest.param(program, True)


@pytest.mark.parametrize(("program", "fixed"), list(gallery_cases()))
def test_the_gallery(program, fixed):
    program(fixed)


@triton.jit(do_not_specialize=["start"])
def increment(x, start, BLOCK: tl.constexpr):
    place = x + start + tl.arange(0, BLOCK)
    tl.store(place, tl.load(place) + 1)


@racy_and_fixed("stream-race")
def test_two_streams_may_write_two_halves(fixed):
    x = torch.zeros(32, device="cuda")
    torch.cuda.synchronize()
    increment[(1,)](x, 0, BLOCK=16)
    with torch.cuda.stream(torch.cuda.Stream()):
        increment[(1,)](x, 16 if fixed else 15, BLOCK=16)
    torch.cuda.synchronize()
    assert x.sum() == 32


@pytest.mark.expect_hazard("out-of-bounds")
def test_a_neighbouring_tensor_is_out_of_bounds_and_keeps_its_values():
    x, neighbour = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda")
    increment[(1,)](x, (neighbour.data_ptr() - x.data_ptr()) // 4, BLOCK=16)
    assert not neighbour.any()


def test_a_graph_replays_a_kernel():
    x, graph = torch.zeros(16, device="cuda"), torch.cuda.CUDAGraph()
    increment[(1,)](x, 0, BLOCK=16)
    with torch.cuda.graph(graph):
        increment[(1,)](x, 0, BLOCK=16)
    for _ in range(2):
        graph.replay()
    assert x.tolist() == [3] * 16


def test_a_graph_replays_a_kernel_on_a_temporary():
    x, graph = torch.zeros(16, device="cuda"), torch.cuda.CUDAGraph()
    increment[(1,)](x, 0, BLOCK=16)
    with torch.cuda.graph(graph):
        temporary = x * 2
        increment[(1,)](temporary, 0, BLOCK=16)
        x.copy_(temporary)
        del temporary
    graph.replay()
    assert x.tolist() == [3] * 16


def test_a_benchmark_of_a_graph_captures_its_work():
    x = torch.zeros(16, device="cuda")
    assert triton.testing.do_bench_cudagraph(lambda: x.add_(1)) > 0
    assert x.tolist() == [2] * 16


def test_a_tensor_of_the_cpu_gets_tritons_own_error():
    with pytest.raises(ValueError, match="cannot be accessed from Triton"):
        increment[(1,)](torch.zeros(16), 0, BLOCK=16)


def test_an_assert_breaks_the_device(capfd):
    @triton.jit(debug=True)
    def check(x):
        tl.device_assert(tl.load(x) > 0, "x is positive")

    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        check[(1,)](torch.zeros(1, device="cuda"))
    assert "Assertion `x is positive` failed" in capfd.readouterr().err
    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        torch.cuda.synchronize()


@pytest.mark.parametrize("restored", [["x"], []])
def test_an_autotuner_runs_each_configuration_and_keeps_no_choice(tmp_path, restored):
    configurations = [triton.Config({"BLOCK": size}) for size in (16, 32)]
    tuned = triton.autotune(
        configurations, ["start"], restore_value=restored, cache_results=True
    )(increment)
    x = torch.zeros(32, device="cuda")
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path)
        tuned[(1,)](x, 0)
    assert len(tuned.configs_timings) == 2
    left_by_trials = 0 if restored else 16 + 32
    assert x.sum() == left_by_trials + tuned.best_config.kwargs["BLOCK"]
    assert not list(tmp_path.rglob("*.autotune.json"))


@racy_and_fixed("out-of-bounds")
@pytest.mark.parametrize("call", ["cudaMemset", "cudaMemcpy"])
def test_a_copy_or_a_fill_must_stay_in_its_tensor(fixed, call):
    x, source = torch.zeros(4, device="cuda"), torch.zeros(8, device="cuda")
    value = ctypes.c_void_p(source.data_ptr() if call == "cudaMemcpy" else 0)
    size, by_address = ctypes.c_size_t(16 if fixed else 17), 4
    function = getattr(ctypes.CDLL(None), call)
    assert function(ctypes.c_void_p(x.data_ptr()), value, size, by_address) == 0


def test_a_kernel_may_use_a_block_that_a_graph_has_freed():
    """vLLM keeps only the addresses of its graphs' results, so that graphs can share memory."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch.ones(16, device="cuda")
    storage = torch._C._construct_storage_from_data_pointer(
        result.data_ptr(), result.device, result.nbytes
    )
    borrowed = result.new_empty(0).set_(storage)
    del result
    graph.replay()
    increment[(1,)](borrowed, 0, BLOCK=16)
    assert borrowed.tolist() == [2] * 16
