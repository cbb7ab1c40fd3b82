"""The --state file: a monitor and its places in the logs, saved together so that they cannot disagree.

It is the library's container. The header's "watch" object has a version of its own, and the arrays
hold the bytes of the accumulators and of the join.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import streammetrics as sm
from streammetrics._cli.alerts import Tracker
from streammetrics._cli.job import Job
from streammetrics._cli.logs.follow import Follower
from streammetrics._cli.monitor import Monitor
from streammetrics._cli.periods import Panes, Periods
from streammetrics._errors import FormatError, InputError, brief
from streammetrics._serving.memory import MemoryJoin
from streammetrics._storage import container
from streammetrics._tasks.interface import add_skipped

VERSION = 2
_PERIODS_IN_VERSION_1 = 200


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
            header[name] = {"panes": [[start, len(part)] for start, part in parts.items()]}
            blobs[name] = b"".join(parts.values())
        if monitor.periods:
            header["periods"]["earliest_end"] = _finite(monitor.periods.earliest_end)
        if monitor.trend:
            header["trend"]["width"] = monitor.trend.width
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
                difference = _difference(Job.from_flags(found[0]["job"]), self.monitor.job)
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
        monitor.total.load_state_dict(sm.from_bytes(blobs["total"]).state_dict())
        monitor.skipped, monitor.position = int(header["skipped"]), int(header["position"])
        monitor.newest, self.reported = _or_earliest(header["newest"]), _or_earliest(header["reported"])
        if monitor.periods:
            _fill_periods(monitor.periods, header, blobs)
        if monitor.trend and "trend" in header:  # --report may be new to this run
            monitor.trend.width = int(header["trend"]["width"])
            for start, accumulator in _stored_panes(header, blobs, "trend"):
                monitor.trend.put(start, accumulator)
        if monitor.late_labels:
            monitor.late_labels.join = MemoryJoin.from_bytes(blobs["join"], monitor.policy.limits)
        for name, follower in self.followers.items():
            if place := header["places"][name]:
                follower.restore(place)
        self.tracker.restore(header["alerts"])


class Saved(NamedTuple):
    """What `show` prints."""

    #: With the bad rows in its `skipped`.
    total: sm.Accumulator
    join: Mapping[str, int] | None = None
    periods: Periods | None = None


def read_saved(data: bytes) -> Saved:
    """A state file, or a saved accumulator."""
    found = _unpack(data)
    if found is None:
        return Saved(sm.from_bytes(data))
    header, blobs = found
    with container.damage_as_format_error():
        total, job = sm.from_bytes(blobs["total"]), Job.from_flags(header["job"])
        add_skipped(total, int(header["skipped"]))
        periods = None
        if job.boundaries:
            classes = header["converter"]["classes"] if job.classes or job.kind != "labels" else []
            periods = Periods(job.accumulator(classes, windowed=False), job.boundaries, job.span)
            _fill_periods(periods, header, blobs)
        return Saved(total, header["join"], periods)


def _fill_periods(periods: Periods, header: dict[str, Any], blobs: dict[str, bytes]) -> None:
    for start, accumulator in _stored_panes(header, blobs, "periods"):
        periods.put(start, accumulator)
    if header["version"] == 1:
        periods.keep_newest(_PERIODS_IN_VERSION_1)
    else:
        periods.earliest_end = _or_earliest(header["periods"]["earliest_end"])


def _stored_panes(header: dict[str, Any], blobs: dict[str, bytes], name: str) -> Iterator[tuple[int, sm.Accumulator]]:
    offset = 0
    for key, length in header[name]["panes"]:
        start = key * header[name]["width"] if header["version"] == 1 else key  # which numbered its panes
        yield int(start), sm.from_bytes(blobs[name][offset : offset + length])
        offset += length


def _unpack(data: bytes) -> tuple[dict[str, Any], dict[str, bytes]] | None:
    header, arrays = container.unpack(data)
    if "watch" not in header:
        return None
    with container.damage_as_format_error():
        if header["watch"]["version"] > VERSION:
            raise FormatError("this state needs a newer streammetrics. Upgrade it")
    return header["watch"], {name: array.tobytes() for name, array in arrays.items()}


def _difference(stored: Job, given: Job) -> str | None:
    for name, value in dataclasses.asdict(stored).items():
        if value != getattr(given, name):
            flag = "--" + name.replace("_", "-")
            before = ",".join(value) if isinstance(value, tuple) else value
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
