"""The simulated machine, for what torch has no generic call."""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch
from accel_torch_hook import note_substitution, simulated_vendor

VENDOR = simulated_vendor()
if not VENDOR:
    raise ImportError(
        "this package stands in for a vendor's, and works only in a process that "
        "accel-simulate has started; keep LD_PRELOAD as it set it"
    )

# See sim/torch/plugin/python_class.cc.
machine = torch.classes.accel.Machine()
PROFILE: dict[str, int] = machine.profile()


def not_simulated(name: str, *, is_work: bool = False) -> Callable[..., NoReturn]:
    """For what the vendor has and the simulator does not model.

    If it would have given a device work, the run fails even if the error is caught.
    """

    def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
        note_substitution(name, None, is_work=is_work)
        raise NotImplementedError(f"{name} is not simulated")

    return refuse


def refusing_module(name: str, refuse: Callable[..., NoReturn]) -> ModuleType:
    """Each of its functions is `refuse`."""

    def find(attribute: str) -> Callable[..., NoReturn]:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return refuse

    module = ModuleType(name)
    vars(module)["__getattr__"] = find
    return module


def exchange_device(index: int) -> int:
    """Returns the device that was current. A negative index changes nothing."""
    return -1 if index < 0 else int(torch._C._accelerator_exchangeDevice(index))


def restore_device(index: int) -> int:
    """As exchange_device, but it starts no device."""
    return -1 if index < 0 else int(torch._C._accelerator_maybeExchangeDevice(index))


def default_generators() -> tuple[torch.Generator, ...]:
    return tuple(map(machine.generator, range(machine.count_devices(True))))


def can_access_peer(device: int, peer: int) -> bool:
    count = machine.count_devices(True)
    for index, name in (device, "device"), (peer, "peer device"):
        if not 0 <= index < count:
            raise AssertionError(f"Invalid {name} id")
    return device != peer


class Properties:
    """A device's properties. Those in `unknown` are the vendor's too, but have no value here."""

    def __init__(self, known: dict[str, Any], unknown: str = "") -> None:
        vars(self).update(known, __unknown__=unknown.split())

    def __getattr__(self, name: str) -> NoReturn:
        if name in vars(self).get("__unknown__", []):
            not_simulated(f"the device property {name}")()
        raise AttributeError(f"a device of {VENDOR} has no property {name!r}")

    def __repr__(self) -> str:
        fields = [f"{k}={v!r}" for k, v in vars(self).items() if k != "__unknown__"]
        return f"{type(self).__name__}({', '.join(fields)})"


def _refuse_cuda(*_arguments: object, **_keywords: object) -> NoReturn:
    raise RuntimeError(f"this needs CUDA, which a torch for {VENDOR} lacks")


def hide_cuda_build() -> None:
    """Makes torch.cuda answer as in the vendor's own torch, which has no CUDA."""
    torch._C._has_cuda = False
    torch._C._has_cudnn = False
    torch.version.cuda = None
    # torch.cuda looks for this to see whether it was compiled.
    with contextlib.suppress(AttributeError):
        del torch._C._cuda_getDeviceCount
    # torch.backends.cudnn is a proxy, and `m` is the module behind it.
    torch.backends.cudnn.m._init = lambda: False
    torch.distributed.distributed_c10d._NCCL_AVAILABLE = False
    needs_cuda: Any
    for needs_cuda in torch.cuda.Event, torch.cuda.Stream, torch.cuda.CUDAGraph:
        needs_cuda.__new__ = _refuse_cuda
    torch.cuda.nvtx._nvtx = refusing_module("_nvtx", _refuse_cuda)
