"""The native base classes of a vendor's Stream and Event, over torch's generic ones."""

from typing import Any

import torch

from accel_vendors.native import PROFILE, VENDOR, machine, not_simulated

_ID_BITS = PROFILE["stream_id_bits"]


def handle_of(device_index: int, stream_id: int) -> int:
    """As NativeHandleOf, in sim/torch/plugin/state.h."""
    return (device_index + 1) << _ID_BITS | stream_id


def stream_behind(handle: int, device_index: int) -> tuple[int, int, int]:
    """Only the handle of one of torch's own streams can be wrapped."""
    stream_id = handle & ((1 << _ID_BITS) - 1)
    if handle != handle_of(device_index, stream_id):
        not_simulated(f"a stream of {VENDOR}:{device_index} that torch did not make")()
    return stream_id, device_index, PROFILE["device_type"]


def identity_of(stream: torch.Stream) -> tuple[int, int, int]:
    return stream.stream_id, stream.device_index, stream.device_type


def set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    torch._C._accelerator_setStream(torch.Stream(stream_id, device_index, device_type))


class StreamBase(torch.Stream):
    def __new__(
        cls,
        priority: int = 0,
        stream_id: int | None = None,
        device_index: int = 0,
        device_type: int = PROFILE["device_type"],
    ) -> Any:
        if stream_id is not None:
            return super().__new__(cls, stream_id, device_index, device_type)
        current = torch.device(VENDOR, torch._C._accelerator_getDeviceIndex())
        return super().__new__(cls, current, priority=priority)

    @property
    def priority(self) -> int:
        return int(machine.priority_of(self.stream_id))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return PROFILE["least_urgent_priority"], PROFILE["most_urgent_priority"]

    @property
    def _handle(self) -> int:
        return handle_of(self.device_index, self.stream_id)


class EventBase(torch.Event):
    """It wraps a second torch.Event, since torch's methods refuse a subclass as their argument."""

    _event: torch.Event

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> Any:
        # The other two change only how the host waits, and whether ipc_handle works.
        self = super().__new__(cls, VENDOR)
        self._event = torch.Event(VENDOR, enable_timing=enable_timing)
        return self

    def record(self, stream: torch.Stream | None = None) -> None:
        self._event.record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._event.wait(stream)

    def query(self) -> bool:
        return bool(self._event.query())

    def synchronize(self) -> None:
        self._event.synchronize()

    def elapsed_time(self, end_event: "EventBase") -> float:
        return float(self._event.elapsed_time(end_event._event))

    @property
    def event_id(self) -> int:
        return int(self._event.event_id)

    @property
    def device(self) -> Any:
        return self._event.device if self.event_id else None

    ipc_handle = not_simulated("sharing an event between processes")
    from_ipc_handle = classmethod(ipc_handle)
