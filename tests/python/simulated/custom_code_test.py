"""Kernels that are not ATen's."""

import ctypes

import pytest
import torch

CONSTANT = torch.full((2,), 7.0)


def call_machine_code():
    ctypes.CDLL(None).cublasSgemm_v2()


def test_a_custom_operator_runs_its_cuda_kernel():
    @torch.library.custom_op("accel_test::scale", mutates_args=[], device_types="cpu")
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    scale.register_kernel("cuda")(lambda x: x * 3)
    assert scale(torch.ones(2, device="cuda")).tolist() == [3, 3]


def test_the_cpu_kernel_stands_in_for_machine_code_and_starts_afresh():
    x = torch.ones(2, device="cuda:1")

    @torch.library.custom_op(
        "accel_test::double_", mutates_args=["x"], device_types="cuda"
    )
    def double_(x: torch.Tensor) -> torch.Tensor:
        x.add_(100)
        call_machine_code()

    @double_.register_kernel("cpu")
    def _(x):
        x.mul_(2)
        return CONSTANT

    result = double_(x)
    assert (x.tolist(), result.tolist()) == ([2, 2], [7, 7])
    assert (result.device, CONSTANT.device) == (x.device, torch.device("cpu"))


def test_a_custom_operator_with_only_a_cpu_kernel_fails_as_on_hardware():
    @torch.library.custom_op("accel_test::copy", mutates_args=[], device_types="cpu")
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    with pytest.raises(NotImplementedError, match="accel_test::copy"):
        copy(torch.ones(2, device="cuda"))


def test_a_custom_operator_takes_half_precision_that_its_cpu_kernel_lacks():
    @torch.library.custom_op("accel_test::cdist", mutates_args=[], device_types="cuda")
    def cdist(x: torch.Tensor) -> torch.Tensor:
        call_machine_code()

    cdist.register_kernel("cpu")(lambda x: torch.cdist(x, x))
    result = cdist(torch.tensor([[0, 0], [3, 4]], device="cuda").half())
    assert (result.tolist(), result.dtype) == ([[0, 5], [5, 0]], torch.half)


def test_a_graph_keeps_nothing_of_a_cuda_kernel_that_needed_machine_code():
    @torch.library.custom_op(
        "accel_test::twice_", mutates_args=["x"], device_types=["cpu", "cuda"]
    )
    def twice_(x: torch.Tensor) -> None:
        x.mul_(2)
        if x.is_cuda:
            call_machine_code()

    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twice_(x)
    graph.replay()
    assert x.tolist() == [2, 2]


def test_a_default_kernel_stands_in_if_there_is_no_cpu_kernel():
    @torch.library.custom_op("accel_test::negate", mutates_args=[])
    def negate(x: torch.Tensor) -> torch.Tensor:
        return -x

    @negate.register_kernel("cuda")
    def _(x):
        unwritten = torch.empty(1, dtype=torch.int64, device="cuda").fill_(99)
        call_machine_code()
        return x[unwritten]

    assert negate(torch.ones(2, device="cuda")).tolist() == [-1, -1]
