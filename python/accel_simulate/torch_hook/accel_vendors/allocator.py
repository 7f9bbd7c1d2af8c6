"""The caching allocator's statistics, limit and snapshots, in the form that torch gives them."""

import sys
from dataclasses import dataclass
from typing import Any

from accel_vendors.native import PROFILE, machine, not_simulated
from accel_vendors.streams import handle_of

_fractions: dict[int, float] = {}


def nested_stats(index: int) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in machine.memory_stats(index).items():
        *path, leaf = key.split(".")
        branch = tree
        for name in path:
            branch = branch.setdefault(name, {})
        branch[leaf] = value
    return tree


def free_and_total_bytes(index: int) -> tuple[int, int]:
    return machine.free_bytes(index), PROFILE["memory_bytes"]


def set_fraction(fraction: float, index: int) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    machine.set_memory_fraction(fraction, index)
    _fractions[index] = fraction


def get_fraction(index: int) -> float:
    return _fractions.get(index, 1.0)


@dataclass
class _Recording:
    """Which frames a snapshot has: 0 for none, 1 for Python's and 2 for C++'s too."""

    in_blocks: int = 0
    in_history: int = 0
    skipped_actions: tuple[str, ...] = ()


_recording = _Recording()


def record_history(
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    clear_history: bool = False,
    skip_actions: list[str] | None = None,
) -> None:
    for name, value, choices in [
        ("enabled", enabled, (None, "state", "all")),
        ("context", context, (None, "state", "alloc", "all")),
        ("stacks", stacks, ("python", "all")),
    ]:
        if value not in choices:
            raise RuntimeError(f"{name} must be one of {choices}, not {value!r}")
    depth = 0 if enabled is None or context is None else 1 if stacks == "python" else 2
    _recording.in_blocks = depth
    _recording.in_history = 0 if context == "state" else depth
    _recording.skipped_actions = tuple(skip_actions or ())
    if clear_history:
        machine.keep_history(0, False)
    # With "state", torch keeps the last event alone.
    events = {None: 0, "state": 1, "all": max_entries}[enabled]
    machine.keep_history(events, context == "all")


def _frames(frames: list[tuple[str, str, int]]) -> list[dict[str, Any]]:
    return [{"name": name, "filename": file, "line": n} for name, file, n in frames]


def _segments(index: int, records: list[Any]) -> list[dict[str, Any]]:
    segments: list[dict[str, Any]] = []
    for label, address, size, requested, stream, frames in records:
        if label in ("small", "large"):
            segment = {
                "device": index,
                "address": address,
                "total_size": size,
                "allocated_size": 0,
                "active_size": 0,
                "requested_size": 0,
                "stream": handle_of(index, stream),
                "segment_type": label,
                "segment_pool_id": (0, 0),
                "is_expandable": False,
                "frames": [],
                "blocks": [],
            }
            segments.append(segment)
            continue
        segment["allocated_size"] += size if label == "active_allocated" else 0
        segment["active_size"] += 0 if label == "inactive" else size
        segment["requested_size"] += requested
        segment["blocks"].append(
            {
                "address": address,
                "size": size,
                "requested_size": requested,
                "state": label,
                "frames": _frames(frames),
            }
        )
    return segments


def snapshot(pool: object = None) -> dict[str, Any]:
    if pool is not None:
        not_simulated("a memory pool")()
    segments, traces = [], []
    for index in range(machine.count_devices(True)):
        memory, history = machine.snapshot(
            index, _recording.in_blocks, _recording.in_history
        )
        segments += _segments(index, memory)
        traces.append(
            [
                {
                    "action": action,
                    "addr": address,
                    "size": size,
                    "stream": handle_of(index, stream),
                    "frames": _frames(frames),
                }
                for action, address, size, _, stream, frames in history
                if action not in _recording.skipped_actions
            ]
        )
    return {"segments": segments, "device_traces": traces}
