"""Stands in for Cambricon's torch_mlu, with the surface of its release 1.25."""

import functools
import os
import sys
import types
import warnings
from typing import Any

import torch
from accel_vendors import native
from accel_vendors.native import machine
from accel_vendors.plug_in import devices, memory, package, random, start, streams
from torch.utils.checkpoint import DefaultDeviceType

__version__ = "1.25.0+simulated"

_CORES_PER_CLUSTER = 4


class _MLUDeviceProperties(native.Properties):
    pass


@functools.cache
def _properties_at(index: int) -> _MLUDeviceProperties:
    return _MLUDeviceProperties(
        {
            **devices.common_properties(),
            "cluster_count": native.PROFILE["processors"] // _CORES_PER_CLUSTER,
            "core_num_per_cluster": _CORES_PER_CLUSTER,
            "isa_version": 592,
            "supports_linear_memory": False,
        }
    )


def _get_device_properties(device: Any) -> _MLUDeviceProperties:
    return _properties_at(devices.existing_index_of(device))


def _is_available() -> bool:
    """This starts the driver, unless it is told to ask the management library."""
    by_cuda_name = os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK")
    is_gentle = os.environ.get("PYTORCH_CNDEV_BASED_MLU_CHECK", by_cuda_name) == "1"
    return bool(machine.count_devices(not is_gentle))


def _renamed(new: Any) -> Any:
    def call(device: Any = None) -> Any:
        warnings.warn(f"this is now {new.__name__}", FutureWarning, stacklevel=2)
        return new(device)

    return call


_raw_blocks: dict[int, torch.Tensor] = {}


def _allocate(size: int, device: Any = None, stream: Any = None) -> int:
    if isinstance(stream, int):
        stream = streams.ExternalStream(stream, device)
    with devices.device(device), streams.stream(stream):
        block = torch.empty(size, dtype=torch.uint8, device="mlu")
    _raw_blocks[block.data_ptr()] = block
    return int(block.data_ptr())


def _delete(mem_ptr: int) -> None:
    if _raw_blocks.pop(mem_ptr, None) is None:
        raise RuntimeError(f"invalid device pointer: {mem_ptr:#x}")


_memory = {
    "caching_allocator_alloc": _allocate,
    "caching_allocator_delete": _delete,
    "memory_cached": _renamed(memory.memory_reserved),
    "max_memory_cached": _renamed(memory.max_memory_reserved),
}

# In microseconds.
streams.Event.hardware_time = lambda start, end: start.elapsed_time(end) * 1000

mlu = package.submodule(
    "torch_mlu.mlu",
    **_memory,
    **package.refusals("cncl_stream"),
    **package.refusing_modules("torch_mlu.mlu", "cncl cnpx profiler"),
    _is_compiled=lambda: True,
    Device=devices.device,
    init=start._lazy_init,
    is_available=_is_available,
    device_count=lambda: machine.count_devices(False),
    set_device=lambda device: devices.make_current(devices.index_of(device, True)),
    get_device_properties=_get_device_properties,
    supports_linear_memory=lambda device=None: (
        _get_device_properties(device).supports_linear_memory
    ),
    is_bf16_supported=lambda: devices.get_device_capability()[0] >= 5,
    is_fp8_supported=lambda including_emulation=True: (
        devices.get_device_capability()[0] >= 6
    ),
    is_autocast_enabled=functools.partial(torch.is_autocast_enabled, "mlu"),
    set_autocast_enabled=functools.partial(torch.set_autocast_enabled, "mlu"),
    get_autocast_dtype=functools.partial(torch.get_autocast_dtype, "mlu"),
    set_autocast_dtype=functools.partial(torch.set_autocast_dtype, "mlu"),
    cnrt=lambda: package.runtime("mlu"),
    memory=package.memory_module("torch_mlu.mlu.memory", **_memory),
    random=package.submodule("torch_mlu.mlu.random", random),
    streams=package.submodule("torch_mlu.mlu.streams", streams),
    _utils=package.submodule(
        "torch_mlu.mlu._utils", _get_device_index=devices.index_of
    ),
)
_MLUC = package.submodule(
    "torch_mlu._MLUC",
    _mlu_init=start._lazy_init,
    _mlu_hasPrimaryContext=machine.has_context,
)
package.register(mlu, collectives="cncl")
sys.modules["torch_mlu.mlu.amp"] = mlu.amp

# These only allow less precision, and the simulator always has it all.
torch.backends.cnnl = package.submodule("torch.backends.cnnl", allow_tf32=True)
torch.backends.mlu = package.submodule(
    "torch.backends.mlu", matmul=types.SimpleNamespace(allow_tf32=False)
)
torch.version.mlu = None
torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.mlu)
DefaultDeviceType.set_device_type("mlu")
