"""CUDA's C interface gives the codes that its headers document."""

import ctypes

import pytest
import torch

CUDA = ctypes.CDLL(None)
INVALID_VALUE, FORBIDDEN_IN_CAPTURE, IMPLICIT_CAPTURE = 1, 900, 906
SIZE = ctypes.c_size_t


@pytest.fixture(autouse=True)
def forget_the_last_error():
    torch.cuda.init()
    yield
    CUDA.cudaGetLastError()


def new(function, *arguments):
    handle = ctypes.c_void_p()
    assert CUDA[function](ctypes.byref(handle), *arguments) == 0
    return handle


def allocate_managed(size):
    return CUDA.cudaMallocManaged(ctypes.byref(ctypes.c_void_p()), SIZE(size), 1)


def test_calls_that_make_no_sense_are_invalid():
    external = 1
    event = new("cudaEventCreate")
    assert CUDA.cudaEventRecordWithFlags(event, None, external) == INVALID_VALUE


def test_what_the_capture_of_a_blocking_stream_forbids():
    stream, status = new("cudaStreamCreate"), ctypes.byref(ctypes.c_int())
    assert CUDA.cudaStreamBeginCapture(stream, 0) == 0
    codes = CUDA.cudaStreamIsCapturing(None, status), allocate_managed(64)
    CUDA.cudaStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))
    CUDA.cudaStreamDestroy(stream)
    assert codes == (IMPLICIT_CAPTURE, FORBIDDEN_IN_CAPTURE)


def test_rows_are_padded_to_the_texture_alignment():
    pitch, alignment = SIZE(), ctypes.c_int()
    rows = new("cudaMallocPitch", ctypes.byref(pitch), SIZE(100), SIZE(8))
    CUDA.cudaDeviceGetAttribute(ctypes.byref(alignment), 14, 0)
    assert pitch.value == alignment.value == 512
    assert CUDA.cudaMemset(rows, 0, SIZE(8 * 512)) == CUDA.cudaFree(rows) == 0


def test_pinned_memory_has_one_address():
    pinned = new("cudaHostAlloc", SIZE(64), 2)
    assert new("cudaHostGetDevicePointer", pinned, 0).value == pinned.value


@pytest.mark.parametrize(
    "waits", [pytest.param(False, marks=pytest.mark.expect_hazard("stream-race")), True]
)
def test_the_per_thread_stream_is_a_stream_of_its_own(runtime, waits):
    x = torch.ones(4, device="cuda")
    torch.cuda.synchronize()
    runtime.cudaMemset_ptds(x, 0, x.nbytes)
    if waits:
        runtime.cudaStreamSynchronize_ptsz(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert x.sum() == 0
