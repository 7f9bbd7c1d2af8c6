from typing import Any

import torch

from accel_vendors import native
from accel_vendors.native import VENDOR, machine
from accel_vendors.plug_in.start import _lazy_init

__all__ = [
    "_DeviceGuard",
    "_sleep",
    "can_device_access_peer",
    "current_device",
    "device",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "synchronize",
]


def index_of(where: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    """Takes what the vendor's functions take for a device."""
    if isinstance(where, _DeviceGuard):
        return where.idx
    if isinstance(where, str):
        where = torch.device(where)
    if isinstance(where, torch.device):
        if where.type == "cpu" and allow_cpu:
            return -1
        if where.type != VENDOR:
            raise ValueError(f"Expected a {VENDOR} device, but got: {where}")
        where = where.index
    if isinstance(where, int):
        return where
    # Anything else counts as naming no index, as it does in torch.
    if not optional:
        raise ValueError(f"Expected a {VENDOR} device with an index, or an integer")
    return current_device()


def current_device() -> int:
    _lazy_init()
    return int(torch._C._accelerator_getDeviceIndex())


def make_current(index: int) -> None:
    if index >= 0:
        _lazy_init()
        torch._C._accelerator_setDeviceIndex(index)


class _DeviceGuard:
    def __init__(self, index: int) -> None:
        self.idx = index
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = native.exchange_device(self.idx)

    def __exit__(self, *_exception: object) -> None:
        native.restore_device(self.prev_idx)


class device(_DeviceGuard):
    def __init__(self, device: Any) -> None:
        super().__init__(index_of(device, optional=True))


class device_of(device):
    def __init__(self, obj: Any) -> None:
        super().__init__(obj.get_device() if obj.device.type == VENDOR else -1)


def existing_index_of(where: Any) -> int:
    _lazy_init()
    index = index_of(where, optional=True)
    if not 0 <= index < machine.count_devices(True):
        raise AssertionError("Invalid device id")
    return index


def get_device_name(device: Any = None) -> str:
    existing_index_of(device)
    return str(machine.device_name())


def get_device_capability(device: Any = None) -> tuple[int, int]:
    existing_index_of(device)
    return native.PROFILE["major"], native.PROFILE["minor"]


def common_properties() -> dict[str, Any]:
    return {
        "name": machine.device_name(),
        "major": native.PROFILE["major"],
        "minor": native.PROFILE["minor"],
        "total_memory": native.PROFILE["memory_bytes"],
        "multi_processor_count": native.PROFILE["processors"],
    }


def can_device_access_peer(device: Any, peer_device: Any) -> bool:
    _lazy_init()
    return native.can_access_peer(index_of(device, True), index_of(peer_device))


def synchronize(device: Any = None) -> None:
    _lazy_init()
    machine.synchronize(index_of(device, optional=True))


def _sleep(cycles: int) -> None:
    _lazy_init()
    machine.sleep(cycles)
