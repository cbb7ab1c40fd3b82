"""The --state file: a monitor and its places in the logs, saved together so that they cannot disagree.

It is the library's container. The header's "watch" object has a version of its own, and the arrays
hold the bytes of the accumulators and of the join.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import streammetrics as sm
from streammetrics._cli.alerts import Tracker
from streammetrics._cli.logs.follow import Follower
from streammetrics._cli.monitor import Monitor
from streammetrics._cli.periods import Panes
from streammetrics._errors import FormatError, InputError, brief
from streammetrics._serving.memory import MemoryJoin
from streammetrics._storage import container

VERSION = 2


@dataclasses.dataclass
class Watched:
    """All that `watch` carries from one run to the next."""

    monitor: Monitor
    #: "log", and "labels" if they come in a log of their own.
    followers: dict[str, Follower]
    tracker: Tracker
    #: When the last period that was reported ended.
    reported: float = -math.inf

    def save(self, path: Path) -> None:
        monitor = self.monitor
        header: dict[str, Any] = {
            "version": VERSION,
            "job": dataclasses.asdict(monitor.job),
            "places": {name: follower.to_json() for name, follower in self.followers.items()},
            "converter": monitor.interpreter.to_json(),
            "skipped": monitor.skipped,
            "position": monitor.position,
            "newest": _finite(monitor.newest),
            "reported": _finite(self.reported),
            "alerts": self.tracker.to_json(),
            "join": monitor.late_labels and dict(monitor.late_labels.join.status()),
        }
        blobs = {"total": monitor.total.to_bytes()}
        for name, panes in _panes(monitor).items():
            parts = panes.to_bytes()
            header[name] = {
                "width": panes.width,
                "panes": [[number, len(part)] for number, part in parts.items()],
            }
            blobs[name] = b"".join(parts.values())
        if monitor.late_labels:
            blobs["join"] = monitor.late_labels.join.to_bytes()
        arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
        container.write_atomically(path, container.pack({"watch": header}, arrays))

    def restore(self, path: Path) -> None:
        try:
            found = _unpack(path.read_bytes())
            if found is None:
                raise FormatError("it holds a saved accumulator, not the state of `watch`")
            with container.damage_as_format_error():
                difference = _difference(found[0]["job"], dataclasses.asdict(self.monitor.job))
                if not difference:
                    self._restore(*found)
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None
        if difference:
            raise InputError(f"{path} was made with {difference}. Use the same options, or another --state file")

    def _restore(self, header: dict[str, Any], blobs: dict[str, bytes]) -> None:
        monitor = self.monitor
        monitor.interpreter.restore(header["converter"])
        monitor.begin()
        total = sm.from_bytes(blobs["total"])
        monitor.total._settings.check_same(total._settings)
        monitor.total = total
        monitor.skipped, monitor.position = int(header["skipped"]), int(header["position"])
        monitor.newest, self.reported = _or_earliest(header["newest"]), _or_earliest(header["reported"])
        for name, panes in _panes(monitor).items():
            if name in header:  # --report may be new to this run
                panes.width, start = int(header[name]["width"]), 0
                for number, length in header[name]["panes"]:
                    panes.panes[int(number)] = sm.from_bytes(blobs[name][start : start + length])
                    start += length
        if monitor.late_labels:
            monitor.late_labels.join = MemoryJoin.from_bytes(blobs["join"], monitor.policy.limits)
        for name, follower in self.followers.items():
            if place := header["places"][name]:
                follower.restore(place)
        self.tracker.restore(header["alerts"])


def saved_total(data: bytes) -> tuple[sm.Accumulator, Mapping[str, int] | None]:
    """The accumulator in a state file or a saved one, with the bad rows in its `skipped`, and the join's counts."""
    found = _unpack(data)
    if found is None:
        return sm.from_bytes(data), None
    header, blobs = found
    with container.damage_as_format_error():
        total = sm.from_bytes(blobs["total"])
        total._state.skipped += int(header["skipped"])
        return total, header["join"]


def _unpack(data: bytes) -> tuple[dict[str, Any], dict[str, bytes]] | None:
    header, arrays = container.unpack(data)
    if "watch" not in header:
        return None
    with container.damage_as_format_error():
        if header["watch"]["version"] > VERSION:
            raise FormatError("this state needs a newer streammetrics. Upgrade it")
    return header["watch"], {name: array.tobytes() for name, array in arrays.items()}


def _difference(stored: dict[str, Any], given: dict[str, Any]) -> str | None:
    for name, value in json.loads(json.dumps(given)).items():
        if stored[name] != value:
            flag = "--" + name.replace("_", "-")
            before = ",".join(stored[name]) if isinstance(stored[name], list) else stored[name]
            note = " (the metric of each --alert counts as one of them)" if name == "metrics" else ""
            return (f"no {flag}" if before in (None, "") else f"{flag} {brief(before)}") + note
    return None


def _panes(monitor: Monitor) -> dict[str, Panes]:
    both = {"periods": monitor.periods, "trend": monitor.trend}
    return {name: panes for name, panes in both.items() if panes is not None}


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None


def _or_earliest(seconds: float | None) -> float:
    return -math.inf if seconds is None else float(seconds)
