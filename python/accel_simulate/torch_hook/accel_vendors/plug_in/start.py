"""Starting the vendor lazily, so that a program can set masks, seed and fork first."""

import os
import re
import threading
import warnings
from collections.abc import Callable

import torch
from accel_torch_hook import note_substitution

from accel_vendors.native import VENDOR, default_generators, machine

__all__ = ["_is_in_bad_fork", "_lazy_call", "_lazy_init", "is_initialized"]

# The allocator's settings that the vendor has, and torch does not.
_OWN_KEYS = {
    "mlu": "use_linear_memory|release_lock_on_cnrtmalloc",
    "musa": "cpu|backend|release_lock_on_musamalloc|pinned_use_musa_host_register",
}
_OWN_SETTINGS = re.compile(rf"\b({_OWN_KEYS[VENDOR]})\s*:\s*\w+\s*,?")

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
        if settings := os.environ.get(f"PYTORCH_{VENDOR.upper()}_ALLOC_CONF"):
            set_allocator_settings(settings)
        machine.initialize()
        getattr(torch, VENDOR).default_generators = default_generators()
        _started.set()
        while _deferred:
            _deferred.pop(0)()


def set_allocator_settings(env: str) -> None:
    if own := _OWN_SETTINGS.findall(env):
        note_substitution(f"the allocator setting {', '.join(own)}", "the default")
        warnings.warn(f"{', '.join(own)}: not simulated, and so ignored", stacklevel=2)
    try:
        torch._C._accelerator_setAllocatorSettings(_OWN_SETTINGS.sub("", env))
    except ValueError as error:
        # That is the type that the vendors' own parsers raise.
        raise RuntimeError(str(error)) from None
