"""The native functions behind torch.mps that only a build for macOS has.

Every build has the others, and they lead to the simulator's hooks.
"""

import importlib
import platform
from typing import Any

import torch

from accel_vendors import native, streams
from accel_vendors.native import PROFILE, machine, not_simulated


class _MPSStreamBase(torch.Stream):
    def __new__(cls, *, stream_id: int | None = None) -> Any:
        if stream_id is None:
            return super().__new__(cls, torch.device("mps", 0))
        return super().__new__(cls, stream_id, 0, PROFILE["device_type"])

    # The generic stream cannot do this on MPS.
    def synchronize(self) -> None:
        self.record_event().synchronize()


# Each is torch._C._mps_NAME.
_FUNCTIONS = {
    "get_name": machine.device_name,
    "get_core_count": lambda: PROFILE["processors"],
    # No shader runs here, Metal Performance Primitives' included.
    "has_mpp": lambda: False,
    "sleep": machine.sleep,
    "getCurrentStream": lambda: torch._C._accelerator_getStream(0),
    "setStream": lambda stream: streams.set_stream_by_id(*streams.identity_of(stream)),
    "isCaptureEnabled": lambda: False,
    "isCapturing": lambda: False,
    "startCapture": not_simulated("a Metal capture"),
    "stopCapture": not_simulated("a Metal capture"),
    "profilerStartTrace": not_simulated("torch.mps.profiler"),
    "profilerStopTrace": not_simulated("torch.mps.profiler"),
    "compileShader": not_simulated("a Metal shader", is_work=True),
    "loadMetalllib": not_simulated("a Metal shader", is_work=True),
    "loadMetallibFromPath": not_simulated("a Metal shader", is_work=True),
    "host_alias_storage": not_simulated("a host alias of MPS memory"),
    "maxBufferLength": not_simulated("Metal's longest buffer"),
}


def _new_storage(cls: type, *contents: Any, **options: Any) -> Any:
    """The constructor of a storage knows MPS only in a build for macOS."""
    device = options.get("device")
    if device is None or torch.device(device).type != "mps":
        return torch._C.StorageBase.__new__(cls, *contents, **options)
    (source,) = contents or (0,)
    make = torch.empty if isinstance(source, int) else torch.tensor
    return make(source, dtype=torch.uint8, device=device).untyped_storage()


def _pass_for_apple_silicon() -> None:
    """platform.system and platform.machine stay, since packages pick their binaries by them."""
    release = f"{PROFILE['macos_release']}.0"
    vars(platform).update(
        processor=lambda: "arm",
        mac_ver=lambda *_defaults, **_named: (release, ("", "", ""), "arm64"),
    )


def install() -> None:
    native.hide_cuda_build()
    _pass_for_apple_silicon()
    bindings = vars(torch._C)
    bindings.update({f"_mps_{name}": call for name, call in _FUNCTIONS.items()})
    bindings["_has_mps"] = True
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    # Older releases register group norm here, and skipped it when torch had no MPS.
    if hasattr(torch.backends.mps, "_init"):
        torch.backends.mps._init()
    # It has streams from torch 2.15. They chose their base class when torch had no MPS.
    if hasattr(torch.mps, "streams"):
        bindings["_MPSStreamBase"] = _MPSStreamBase
        for module in torch.mps.streams, torch.mps.event, torch.mps:
            importlib.reload(module)
