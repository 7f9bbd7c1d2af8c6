"""Starting the vendor lazily, so that a program can set masks, seed and fork first."""

import os
import threading
from collections.abc import Callable

import torch

from accel_vendors.native import VENDOR, default_generators, machine

__all__ = ["_is_in_bad_fork", "_lazy_call", "_lazy_init", "is_initialized"]

_is_in_bad_fork = machine.is_forked
_lock = threading.RLock()
_started = threading.Event()
_deferred: list[Callable[[], object]] = []


def is_initialized() -> bool:
    return _started.is_set() and not _is_in_bad_fork()


def _lazy_call(call: Callable[[], object], **_kind: bool) -> None:
    with _lock:
        if is_initialized():
            call()
        else:
            _deferred.append(call)


def _lazy_init() -> None:
    if _is_in_bad_fork():
        raise RuntimeError(
            f"Cannot re-initialize {VENDOR.upper()} in forked subprocess. "
            "Use the 'spawn' start method"
        )
    with _lock:
        if _started.is_set():
            return
        _read_allocator_settings()
        machine.initialize()
        getattr(torch, VENDOR).default_generators = default_generators()
        _started.set()
        while _deferred:
            _deferred.pop(0)()


def _read_allocator_settings() -> None:
    settings = os.environ.get(f"PYTORCH_{VENDOR.upper()}_ALLOC_CONF")
    if settings is not None:
        torch._C._accelerator_setAllocatorSettings(settings)
