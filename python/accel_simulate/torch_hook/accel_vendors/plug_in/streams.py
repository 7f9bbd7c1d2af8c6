import ctypes
from typing import Any

import torch

from accel_vendors import streams
from accel_vendors.native import PROFILE, VENDOR
from accel_vendors.plug_in import devices
from accel_vendors.plug_in.start import _lazy_init

__all__ = [
    "Event",
    "ExternalStream",
    "Stream",
    "StreamContext",
    "_set_stream_by_id",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]

_set_stream_by_id = streams.set_stream_by_id
_IS_MUSA = VENDOR == "musa"
_MODULE = "torch_musa" if _IS_MUSA else f"torch.{VENDOR}"


class Event(streams.EventBase):
    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.event_id)

    def __repr__(self) -> str:
        state = hex(self.event_id) if self.event_id else "uninitialized"
        return f"<{_MODULE}.Event {state}>"


class Stream(streams.StreamBase):
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        with devices.device(-1 if identity else device):
            return super().__new__(cls, priority, **identity)

    def record_event(self, event: torch.Event | None = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    @property
    def _handle(self) -> int:
        # MUSA's default stream is the null one.
        return 0 if _IS_MUSA and self.stream_id == 0 else super()._handle

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._handle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and bool(super().__eq__(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(streams.identity_of(self))

    def __repr__(self) -> str:
        return (
            f"<{_MODULE}.Stream device={self.device} {VENDOR}_stream={self._handle:#x}>"
        )


setattr(Stream, f"{VENDOR}_stream", Stream._handle)
setattr(Event, f"{VENDOR}_event", Event.event_id)


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        index = devices.index_of(device, optional=True)
        if _IS_MUSA and stream_ptr == 0:
            stream_ptr = streams.handle_of(index, 0)
        stream_id, _, _ = streams.stream_behind(stream_ptr, index)
        return super().__new__(cls, stream_id=stream_id, device_index=index)


def current_stream(device: Any = None) -> Any:
    _lazy_init()
    current = torch._C._accelerator_getStream(devices.index_of(device, optional=True))
    return Stream(stream_id=current.stream_id, device_index=current.device_index)


def default_stream(device: Any = None) -> Any:
    index = devices.existing_index_of(device)
    return Stream(stream_id=PROFILE["default_stream"], device_index=index)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        torch._C._accelerator_setStream(stream)


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._before: list[Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            # Setting a stream makes its device current, so the caller's comes last.
            self._before = [current_stream(self.stream.device), current_stream()]
        set_stream(self.stream)

    def __exit__(self, *_exception: object) -> None:
        for earlier in self._before:
            set_stream(earlier)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    """No capture can begin, as graphs are not simulated."""
    return False
