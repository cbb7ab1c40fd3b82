"""Statistics for each group and pane. Nothing is subtracted: panes are dropped whole."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.times import EARLIEST, LATEST
from streammetrics._inputs.vocabulary import factorize
from streammetrics._settings.settings import Settings
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.statistic import Moves, between, demand
from streammetrics._windows.state import Chunk
from streammetrics._windows.table import Cells, Table
from streammetrics._windows.timeline import Timeline

# A cell's key is its pane, counted from the oldest, above its group's code.
_CODE_BITS = 25
_PANE_REACH = 1 << (62 - _CODE_BITS)


class PaneTable(Table):
    def __init__(self, settings: Settings, template: Bundle) -> None:
        super().__init__(settings, template)
        assert settings.window is not None
        self.timeline = Timeline(settings.window)
        #: The newest time, or row position, seen so far.
        self._latest: float | None = None
        self._oldest = 0
        #: The live cells' keys in rising order, and their slots.
        self._keys = np.zeros(0, np.int64)
        self._key_slots = np.zeros(0, np.int64)
        self._slots_used = 0

    def sequel(self) -> Self:
        twin = super().sequel()
        twin._latest, twin._oldest = self._latest, self._oldest
        return twin

    def _cells(self, oldest: int) -> Cells:
        cells = Cells(self._key_slots, self._keys & ((1 << _CODE_BITS) - 1), self._oldest + (self._keys >> _CODE_BITS))
        if oldest == self._oldest:
            return cells
        return cells.take((cells.panes >= oldest) & (cells.panes < oldest + _PANE_REACH))

    def _joint_clock(self, other: Self) -> tuple[float | None, int]:
        """The newest time and the oldest pane of the two together."""
        if self._latest is None or other._latest is None:
            started = other if self._latest is None else self
            return started._latest, started._oldest
        return max(self._latest, other._latest), max(self._oldest, other._oldest)

    def _held(self, partner: Self | None = None) -> Cells:
        return self._cells(self._oldest if partner is None else self._joint_clock(partner)[1])

    def _catch_up(self, other: Self) -> None:
        self._advance(*self._joint_clock(other))

    def _advance(self, latest: float | None, oldest: int) -> None:
        if oldest != self._oldest:
            cells = self._cells(oldest)
            self._keys, self._key_slots = (cells.panes - oldest) << _CODE_BITS | cells.codes, cells.slots
        self._latest, self._oldest = latest, oldest

    def _slots(self, codes: np.ndarray, panes: np.ndarray) -> np.ndarray:
        keys, positions = factorize((panes - self._oldest) << _CODE_BITS | codes)
        places = np.searchsorted(self._keys, keys)
        known = places < len(self._keys)
        known[known] = self._keys[places[known]] == keys[known]
        if not known.all():
            new = np.sort(keys[~known])
            places = np.searchsorted(self._keys, new)
            slots = np.arange(self._slots_used, self._slots_used + len(new))
            self.bundle.reserve(self._slots_used + len(new))
            self._keys, self._key_slots = np.insert(self._keys, places, new), np.insert(self._key_slots, places, slots)
            self._slots_used += len(new)
            places = np.searchsorted(self._keys, keys)
        return self._key_slots[places][positions]

    def _slot(self, code: int, pane: int) -> int:
        """`_slots` for one cell. Most batches have only one, which is seldom new."""
        key = (pane - self._oldest) << _CODE_BITS | code
        place = self._keys.searchsorted(key)
        if place < len(self._keys) and self._keys[place] == key:
            return int(self._key_slots[place])
        return int(self._slots(np.array([code]), np.array([pane]))[0])

    def _tidy(self, crowded: bool) -> None:
        live = len(self._keys)
        # Waiting until a third of the slots are dead makes the copying cost a constant for each slot.
        wasteful = 2 * (self._slots_used - live) > live
        if wasteful:
            self.bundle = self.bundle.gather(Moves(self._key_slots, np.arange(live)), live * 8 // 5 + 1)
            self._key_slots, self._slots_used = np.arange(live), live
        if wasteful or crowded:
            codes = self._held().codes
            self._keys = self._keys - codes + self._forget_groups(codes)

    def add(self, chunk: Chunk) -> None:
        line, count = self.timeline, chunk.rows.size
        if line.by_rows:
            start = 0.0 if self._latest is None else self._latest + 1
            times = np.arange(start, start + count)
        else:
            times = np.full(1, chunk.clock) if chunk.times is None else chunk.times
        first, last = float(times.min()), float(times.max())
        latest = last if self._latest is None else max(last, self._latest)
        oldest = line.oldest(chunk.clock if line.wall else latest)
        earliest = line.pane(first)
        panes = np.array([earliest]) if last < line.edge(earliest + 1) else line.pane_of_each(times)
        late = 0
        if earliest < oldest:
            panes = np.broadcast_to(panes, count)
            live = panes >= oldest
            late = self._count_late(chunk, panes, live)
            chunk, panes, times = chunk.take(live), panes[live], times[live]
        crowded = chunk.rows.size > 0 and self._admit(chunk, lambda: self._cells(oldest).codes)
        self.late += late
        self._advance(latest, oldest)
        self._fit_classes()
        if chunk.rows.size:
            rows = chunk.rows
            if line.half_life is not None:
                decayed = np.broadcast_to(line.decay(line.edge(panes + 1) - times), rows.size)
                rows = rows._replace(weight=decayed * (1.0 if rows.weight is None else rows.weight))
            codes = chunk.groups.codes
            one_cell = len(codes) == len(panes) == 1
            slots = self._slot(int(codes[0]), int(panes[0])) if one_cell else self._slots(codes, panes).astype(np.int32)
            self.bundle.add(rows, slots)
        self._tidy(crowded)

    def _count_late(self, chunk: Chunk, panes: np.ndarray, live: np.ndarray) -> int:
        """Rows that were outside the window when they arrived, as opposed to pushed out by later ones."""
        if self.timeline.wall:
            return 0 if chunk.admitted else len(live) - int(np.count_nonzero(live))
        newest = np.maximum.accumulate(panes)
        if self._latest is not None:
            newest = np.maximum(newest, self.timeline.pane(self._latest))
        return int(np.count_nonzero(panes <= newest - self.timeline.panes))

    def _visible(self, now: float | None, final: bool) -> Cells:
        line = self.timeline
        if line.by_rows and now is not None:
            return super()._visible(now, final)
        present = time.time() if line.wall else self._latest
        if now is not None and present is not None:
            # The caller may have read the clock a moment before this did.
            slack = line.max_future if line.wall else 0.0
            if now < present - slack and (line.half_life is not None or line.pane(now) < line.pane(present)):
                raise InputError(f"now={now!r} is before the window's own time, {present!r}. It can only look ahead")
        now = present if now is None else now
        if now is None or self._latest is None:
            return self._held()
        if line.half_life is None:
            cells = self._cells(line.oldest(now))
            return cells if final else cells.take(cells.panes <= line.pane(now))
        now = max(now, self._latest)  # so that a row from a fast clock weighs no more than 1
        cells = self._cells(line.oldest(now))
        return cells._replace(factors=line.decay(now - line.edge(cells.panes + 1)))

    def _dump(self) -> tuple[np.ndarray, dict[str, Any], dict[str, np.ndarray]]:
        codes, header, arrays = super()._dump()
        return codes, header | {"latest": self._latest, "oldest_pane": self._oldest}, arrays

    def _restore(self, codes: np.ndarray, header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None:
        line, latest, oldest = self.timeline, header["latest"], header["oldest_pane"]
        if latest is not None:
            low, high = (0, 2**52) if line.by_rows else (EARLIEST, LATEST)
            demand(type(latest) is float and low <= latest <= high and type(oldest) is int, "its clock is impossible")
            earliest, last = (low, high) if line.wall else (latest, latest)
            demand(line.oldest(earliest) <= oldest <= line.oldest(last), "its window does not match its clock")
            self._latest, self._oldest = latest, oldest
        super()._restore(codes, header, arrays)

    def _check_panes(self, panes: np.ndarray) -> None:
        newest = -math.inf if self._latest is None else self.timeline.pane(self._latest)
        reachable = newest < self._oldest + _PANE_REACH
        demand(reachable and between(panes, self._oldest, newest), "a pane is outside its window")
