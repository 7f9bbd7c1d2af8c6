"""The pytest plug-in's side of the run's file. See kWatcherVariable in sim/launch/protocol.h."""

import ctypes
import json
import os
import uuid
from collections.abc import Iterable
from typing import Literal, TypedDict


class Hazard(TypedDict):
    """It is a plain dictionary, so that pytest-xdist can send it."""

    id: str
    kind: str
    report: str


def _watcher_variable(watcher: str) -> ctypes.c_void_p:
    """The text is never freed, since another thread may be reading it."""
    duplicate = ctypes.CDLL(None).strdup
    duplicate.restype = ctypes.c_void_p
    return ctypes.c_void_p(duplicate(f"ACCEL_SIM_WATCHER={watcher}".encode()))


class HazardRecords:
    """The hazards that this process and its children have while it is watching."""

    def __init__(self) -> None:
        self._path = os.environ["ACCEL_SIM_RUN_FILE"]
        self._offset = os.stat(self._path).st_size
        self._watcher = uuid.uuid4().hex
        self._variable = _watcher_variable(self._watcher)
        self._simulator = ctypes.CDLL(None)
        # A test may replace open, as pyfakefs does.
        self._file = open(self._path, "ab+", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def watch(self, is_watching: bool) -> None:
        self._simulator.accel_set_hazard_watcher(
            self._variable if is_watching else None
        )

    def take_new(self) -> list[Hazard]:
        self._file.seek(self._offset)
        # Another process may be half way through the last line.
        *lines, _ = self._file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        hazards = []
        for line in filter(None, lines):
            try:
                record = json.loads(line)
            except ValueError:  # Its process was killed as it wrote.
                continue
            if record.get("watcher") == self._watcher:
                kind = record["hazard"]["kind"]
                hazards.append(
                    Hazard(id=record["id"], kind=kind, report=record["report"])
                )
        return hazards

    def settle(
        self, hazards: Iterable[Hazard], outcome: Literal["expected", "shown"]
    ) -> None:
        """When the run ends, accel-simulate reports each hazard that was not settled."""
        for hazard in hazards:
            self._file.write(f"\n{json.dumps({outcome: hazard['id']})}\n".encode())
