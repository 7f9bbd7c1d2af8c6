"""Stands in for Moore Threads' torch_musa, with the surface of its release 2.7.1.

As there, this package itself is torch.musa.
"""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from accel_vendors import native
from accel_vendors.native import machine
from accel_vendors.plug_in import amp, devices, memory, package, random, streams

__version__ = "2.7.1+simulated"

# As MUSA_VERSION gives 4.3.0.
_SDK = "40300"


class _MusaDeviceProperties(native.Properties):
    pass


def is_available() -> bool:
    return device_count() > 0


def device_count() -> int:
    return int(machine.count_devices(True))


def set_device(device: Any) -> None:
    """The text "musa" is the current device, but a torch.device needs an index."""
    is_optional = device is None or isinstance(device, str)
    devices.make_current(devices.index_of(device, is_optional))


@functools.cache
def _properties_at(index: int) -> _MusaDeviceProperties:
    return _MusaDeviceProperties(
        {**devices.common_properties(), "is_multi_gpu_board": 0, "is_integrated": 0}
    )


def get_device_properties(device: Any) -> _MusaDeviceProperties:
    return _properties_at(devices.existing_index_of(device))


def _architecture() -> int:
    major, minor = devices.get_device_capability()
    return major * 10 + minor


def get_arch_list() -> list[str]:
    """No kernels were compiled ahead of time."""
    return []


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or _architecture() >= 22)


def is_tf32_supported() -> bool:
    return is_bf16_supported(including_emulation=False)


def amp_definitely_not_available() -> bool:
    return False


def musart() -> types.ModuleType:
    return package.runtime("musa")


def memory_stats_all() -> dict[str, int]:
    """Peaks are the highest of any device, and the rest are sums."""
    totals: dict[str, int] = collections.defaultdict(int)
    for index in range(device_count()):
        for key, value in _shared_memory.memory_stats(index).items():
            is_peak = key.endswith(".peak")
            totals[key] = max(totals[key], value) if is_peak else totals[key] + value
    return totals


def get_allocator_backend() -> str:
    return "native"


def _on_musa_unless_named(call: Any, count: int) -> Any:
    """`call` takes a device type before its `count` other arguments."""

    @functools.wraps(call)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        device = ["musa"] if len(arguments) + len(keywords) == count else []
        return call(*device, *arguments, **keywords)

    return wrapper


_fork_any_rng = torch.random.fork_rng


def fork_rng(
    devices: Any = None,
    enabled: bool = True,
    _caller: str = "fork_rng",
    _devices_kw: str = "devices",
    device_type: Any = "musa",
) -> Any:
    return _fork_any_rng(devices, enabled, _caller, _devices_kw, device_type)


def _set_mudnn_flags(_allow_tf32: bool) -> tuple[bool]:
    before, torch.backends.mudnn.allow_tf32 = (
        torch.backends.mudnn.allow_tf32,
        _allow_tf32,
    )
    return (before,)


@contextlib.contextmanager
def _mudnn_flags(allow_tf32: bool = True) -> Iterator[None]:
    before = _set_mudnn_flags(allow_tf32)
    try:
        yield
    finally:
        _set_mudnn_flags(*before)


_shared_memory = memory
_more_memory = {
    **package.refusals("MemPool MemPoolContext use_mem_pool"),
    "get_allocator_backend": get_allocator_backend,
    "memory_stats_all": memory_stats_all,
}
_more_memory["memory"] = package.memory_module("torch_musa.core.memory", **_more_memory)
globals().update(
    _more_memory,
    **package.refusals("current_blas_handle current_blaslt_handle"),
    **package.refusing_modules("torch_musa", "mccl"),
    _dump_snapshot=memory._dump_snapshot,
    _record_memory_history=memory._record_memory_history,
    _set_allocator_settings=memory._set_allocator_settings,
)
core = package.submodule(
    "torch_musa.core",
    memory=_more_memory["memory"],
    amp=package.submodule("torch_musa.core.amp", amp),
    random=package.submodule("torch_musa.core.random", random),
    stream=package.submodule("torch_musa.core.stream", streams),
    device=package.submodule(
        "torch_musa.core.device",
        devices,
        is_available=is_available,
        device_count=device_count,
        set_device=set_device,
        get_device_properties=get_device_properties,
    ),
    _utils=package.submodule(
        "torch_musa.core._utils",
        _get_musa_device_index=devices.index_of,
        _get_musa_arch=_architecture,
    ),
)
package.register(sys.modules[__name__], collectives="mccl")

# It only allows less precision, and the simulator always has it all.
torch.backends.mudnn = package.submodule(
    "torch.backends.mudnn",
    allow_tf32=True,
    flags=_mudnn_flags,
    set_flags=_set_mudnn_flags,
)
torch.version.musa = _SDK
# torch_musa makes itself the default of these, which is otherwise CUDA.
torch.random.fork_rng = fork_rng
torch.is_autocast_enabled = _on_musa_unless_named(torch.is_autocast_enabled, 0)
torch.set_autocast_enabled = _on_musa_unless_named(torch.set_autocast_enabled, 1)
