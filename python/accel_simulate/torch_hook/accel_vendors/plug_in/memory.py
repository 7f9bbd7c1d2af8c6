import collections
import pickle
import sys
import types
import warnings
from pathlib import Path
from typing import Any

import torch

from accel_vendors import allocator
from accel_vendors.native import VENDOR, machine
from accel_vendors.plug_in.devices import index_of
from accel_vendors.plug_in.start import is_initialized, set_allocator_settings

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_snapshot",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]

empty_cache = machine.empty_cache
_set_allocator_settings = set_allocator_settings


def memory_stats(device: Any = None) -> dict[str, int]:
    # torch_mlu starts the device for this, and torch_musa does not.
    if VENDOR == "musa" and not is_initialized():
        return {}
    stats = machine.memory_stats(index_of(device, optional=True))
    return collections.OrderedDict(sorted(stats.items()))


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    return allocator.nested_stats(index_of(device, optional=True))


def memory_allocated(device: Any = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return allocator.free_and_total_bytes(index_of(device, optional=True))


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    allocator.set_fraction(fraction, index_of(device, optional=device is None))


def reset_accumulated_memory_stats(device: Any = None) -> None:
    machine.reset_totals(index_of(device, optional=True))


def reset_peak_memory_stats(device: Any = None) -> None:
    machine.reset_peaks(index_of(device, optional=True))


def reset_max_memory_allocated(device: Any = None) -> None:
    warnings.warn(
        "this resets every peak; call reset_peak_memory_stats",
        FutureWarning,
        stacklevel=2,
    )
    reset_peak_memory_stats(device)


reset_max_memory_cached = reset_max_memory_allocated


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """The vendors' table is torch.cuda's, so that function lays it out from our figures."""
    layout = torch.cuda.memory.memory_summary
    ours = {"memory_stats": memory_stats, "_get_device_index": index_of}
    summarize = types.FunctionType(layout.__code__, {**layout.__globals__, **ours})
    return str(summarize(device, abbreviated)).replace("CUDA", f"{VENDOR.upper():4}")


def _record_memory_history(
    enabled: Any = "all", *arguments: Any, **keywords: Any
) -> None:
    record = _record_by_flags if isinstance(enabled, bool) else _record_by_words
    record(enabled, *arguments, **keywords)


def _record_by_words(
    enabled: str | None,
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: Any = None,
) -> None:
    allocator.record_history(enabled, context, stacks, max_entries)


def _record_by_flags(
    enabled: bool,
    record_context: bool = True,
    trace_alloc_max_entries: int = 1,
    trace_alloc_record_context: bool = False,
    device: Any = None,
    record_context_cpp: bool = False,
) -> None:
    context = "alloc" if trace_alloc_record_context else "state"
    allocator.record_history(
        "all" if enabled else None,
        context if record_context else None,
        "all" if record_context_cpp else "python",
        trace_alloc_max_entries,
    )


def _snapshot(device: Any = None) -> dict[str, Any]:
    """It has every device, as the vendors' has."""
    return allocator.snapshot()


def memory_snapshot() -> list[dict[str, Any]]:
    return list(_snapshot()["segments"])


def _dump_snapshot(filename: str = "dump_snapshot.pickle") -> None:
    Path(filename).write_bytes(pickle.dumps(_snapshot()))


def _save_segment_usage(filename: str = "output.svg", snapshot: Any = None) -> None:
    torch.cuda.memory._save_segment_usage(filename, snapshot or _snapshot())


def _save_memory_usage(filename: str = "output.svg", snapshot: Any = None) -> None:
    torch.cuda.memory._save_memory_usage(filename, snapshot or _snapshot())
