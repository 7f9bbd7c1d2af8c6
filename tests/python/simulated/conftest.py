import ctypes
import mmap
from pathlib import Path

import pytest
import torch


class Runtime:
    """CUDA's runtime. A tensor stands for its address, and each call must succeed."""

    def __getattr__(self, name):
        def argument(value):
            if isinstance(value, torch.Tensor):
                return ctypes.c_void_p(value.data_ptr())
            if isinstance(value, torch.cuda.Stream):
                return ctypes.c_void_p(value.cuda_stream)
            return ctypes.c_size_t(value) if isinstance(value, int) else value

        def call(*arguments):
            assert ctypes.CDLL(None)[name](*map(argument, arguments)) == 0

        return call

    def copy(self, target, source, stream):
        by_address = 4
        self.cudaMemcpyAsync(target, source, source.nbytes, by_address, stream)


@pytest.fixture
def runtime():
    return Runtime()


def racy_and_fixed(kind):
    racy = pytest.param(False, marks=pytest.mark.expect_hazard(kind), id="racy")
    return pytest.mark.parametrize("fixed", [racy, pytest.param(True, id="fixed")])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
