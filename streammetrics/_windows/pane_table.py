"""Statistics for each group and pane. Nothing is subtracted: panes are dropped whole."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.distinct import factorize, renumber
from streammetrics._inputs.times import EARLIEST, LATEST
from streammetrics._jit.steps import Step, assign, commit
from streammetrics._settings.settings import Settings
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.rows import Rows
from streammetrics._statistics.statistic import Moves, between, demand
from streammetrics._windows.group_table import Cells, GroupTable
from streammetrics._windows.state import Chunk
from streammetrics._windows.timeline import Timeline

# A cell's key is its pane, counted from the oldest, above its group's code.
_CODE_BITS = 25
_PANE_REACH = 1 << (62 - _CODE_BITS)


class WindowPosition(NamedTuple):
    """How far a window has moved."""

    latest: float | None = None
    oldest: int = 0

    def joined(self, other: WindowPosition) -> WindowPosition:
        if self.latest is None or other.latest is None:
            return other if self.latest is None else self
        return WindowPosition(max(self.latest, other.latest), max(self.oldest, other.oldest))


class _Index(NamedTuple):
    """The clock, and where each live cell is. It is replaced whole, in the step that adds the rows."""

    #: The newest time, or row position, seen so far.
    latest: float | None = None
    oldest: int = 0
    #: The cells' keys in rising order, and their slots.
    keys: np.ndarray = np.zeros(0, np.int64)
    slots: np.ndarray = np.zeros(0, np.int64)
    slots_used: int = 0

    def cells(self, oldest: int) -> Cells:
        cells = Cells(self.slots, self.keys & ((1 << _CODE_BITS) - 1), self.oldest + (self.keys >> _CODE_BITS))
        if oldest == self.oldest:
            return cells
        return cells.take((cells.panes >= oldest) & (cells.panes < oldest + _PANE_REACH))

    def advanced(self, latest: float | None, oldest: int) -> _Index:
        if oldest == self.oldest:
            return _Index(latest, *self[1:])
        cells = self.cells(oldest)
        return _Index(latest, oldest, (cells.panes - oldest) << _CODE_BITS | cells.codes, cells.slots, self.slots_used)

    def with_cells(self, codes: np.ndarray, panes: np.ndarray) -> tuple[_Index, np.ndarray]:
        """An index that has these cells, and the slot of each."""
        if len(panes) == 1:  # the keys need only be made for the distinct codes
            keys, positions = factorize(codes)
            keys = (panes - self.oldest) << _CODE_BITS | keys
        elif len(codes) == 1:
            keys, positions = factorize(panes)
            keys = (keys - self.oldest) << _CODE_BITS | codes
        else:
            keys, positions = factorize((panes - self.oldest) << _CODE_BITS | codes)
        places = self.keys.searchsorted(keys)
        known = places < len(self.keys)
        known[known] = self.keys[places[known]] == keys[known]
        index = self
        if not known.all():
            new = np.sort(keys[~known])
            places, used = self.keys.searchsorted(new), self.slots_used + len(new)
            slots = np.insert(self.slots, places, np.arange(self.slots_used, used))
            index = self._replace(keys=np.insert(self.keys, places, new), slots=slots, slots_used=used)
            places = index.keys.searchsorted(keys)
        return index, renumber(positions, index.slots[places])

    def with_cell(self, code: int, pane: int) -> tuple[_Index, int]:
        """`with_cells` for one. Most batches have only one, which is seldom new."""
        key = (pane - self.oldest) << _CODE_BITS | code
        place = self.keys.searchsorted(key)
        if place < len(self.keys) and self.keys[place] == key:
            return self, int(self.slots[place])
        index, slots = self.with_cells(np.array([code]), np.array([pane]))
        return index, int(slots[0])


class PaneTable(GroupTable):
    def __init__(self, settings: Settings, template: Bundle, learns_labels: bool) -> None:
        super().__init__(settings, template, learns_labels)
        assert settings.window is not None
        self.timeline = Timeline(settings.window)
        self.clock = None if self.timeline.by_rows else self.timeline
        self._index = _Index()

    def emptied(self) -> Self:
        twin = super().emptied()
        twin._index = _Index(*self._index[:2])
        return twin

    def _most_cells(self) -> int:
        return self.timeline.panes + 1

    @property
    def position(self) -> WindowPosition:
        return WindowPosition(*self._index[:2])

    def move_to(self, position: WindowPosition) -> None:
        self._index = self._index.advanced(*position)

    def _held(self, partner: Self | None = None) -> Cells:
        return self._index.cells(self.position.joined((partner or self).position).oldest)

    def _place(self, codes: np.ndarray, panes: np.ndarray, other: Self) -> tuple[np.ndarray, Iterable[Step]]:
        index, slots = self._index.advanced(*self.position.joined(other.position)).with_cells(codes, panes)
        self.bundle.reserve(index.slots_used)
        return slots.astype(np.int64), assign(self, _index=index)

    def _tidy(self, crowded: bool) -> None:
        index = self._index
        live = len(index.keys)
        # Waiting until a third of the slots are dead makes the copying cost a constant for each slot.
        wasteful = 2 * (index.slots_used - live) > live
        if wasteful:
            bundle = self.bundle.gather(Moves(index.slots, np.arange(live)), min(live * 8 // 5 + 1, self.bundle.slots))
            index = index._replace(slots=np.arange(live), slots_used=live)
            self.bundle, self._index = bundle, index
        if wasteful or crowded:
            old = self._held().codes
            groups, codes = self._only_groups(old)
            self.groups, self._index = groups, index._replace(keys=index.keys - old + codes)

    def add(self, chunk: Chunk, also: Iterable[Step] = ()) -> None:
        line, count, index = self.timeline, chunk.rows.size, self._index
        if line.by_rows:
            first = 0.0 if index.latest is None else index.latest + 1
            times, last = np.arange(first, first + count), first + count - 1
        else:
            times = np.full(1, chunk.clock) if chunk.times is None else chunk.times
            first, last = float(times.min()), float(times.max())
        latest = last if index.latest is None else max(last, index.latest)
        oldest = line.oldest(chunk.clock if line.wall else latest)
        earliest = line.pane(first)
        panes = np.array([earliest]) if last < line.edge(earliest + 1) else line.pane_of_each(times)
        late = 0
        if earliest < oldest:
            panes = np.broadcast_to(panes, count)
            live = panes >= oldest
            late = self._count_late(chunk, panes, live)
            chunk, panes, times = chunk.take(live), panes[live], np.broadcast_to(times, count)[live]
        index = index.advanced(latest, oldest)
        crowded = chunk.rows.size > 0 and self._admit(chunk, lambda: index.cells(oldest).codes)
        also = self._with_labels([*also, *assign(self, late=self.late + late)])
        if chunk.rows.size:
            rows, codes = chunk.rows, chunk.groups.codes
            if line.half_life is not None:
                times = times if len(times) == rows.size else times.repeat(rows.size)
                rows = Rows(rows.columns, line.decayed_weights(times, panes, rows.weight))
            placed, slots = self._slots_of_rows(index, codes, panes)
            self.bundle.reserve(placed.slots_used)
            self.bundle.add(rows, slots, [*also, *assign(self, _index=placed)])
        else:
            commit([*also, *assign(self, _index=index)])
        self._tidy(crowded)

    def _slots_of_rows(self, index: _Index, codes: np.ndarray, panes: np.ndarray) -> tuple[_Index, int | np.ndarray]:
        if len(codes) == len(panes) == 1:
            return index.with_cell(int(codes[0]), int(panes[0]))
        return index.with_cells(codes, panes)

    def _count_late(self, chunk: Chunk, panes: np.ndarray, live: np.ndarray) -> int:
        """Rows that were outside the window when they arrived, as opposed to pushed out by later ones."""
        if self.timeline.wall:
            return 0 if chunk.admitted else len(live) - int(np.count_nonzero(live))
        newest = np.maximum.accumulate(panes)
        if self._index.latest is not None:
            newest = np.maximum(newest, self.timeline.pane(self._index.latest))
        return int(np.count_nonzero(panes <= newest - self.timeline.panes))

    def read_time(self, now: float | None) -> float | None:
        """The moment that a read is for, unless the window has had no row to tell it the time."""
        line = self.timeline
        present = time.time() if line.wall else self._index.latest
        if now is not None and present is not None:
            # The caller may have read the clock a moment before this did.
            slack = line.max_future if line.wall else 0.0
            if now < present - slack and (line.half_life is not None or line.pane(now) < line.pane(present)):
                raise InputError(f"now={now!r} is before the window's own time, {present!r}. It can only look ahead")
        return present if now is None else now

    def _visible(self, now: float | None, final: bool) -> Cells:
        line = self.timeline
        if line.by_rows and now is not None:
            return super()._visible(now, final)
        latest, now = self._index.latest, self.read_time(now)
        if now is None or latest is None:
            return self._held()
        if line.half_life is None:
            cells = self._index.cells(line.oldest(now))
            return cells if final else cells.take(cells.panes <= line.pane(now))
        now = max(now, latest)  # so that a row from a fast clock weighs no more than 1
        cells = self._index.cells(line.oldest(now))
        return cells._replace(factors=line.decay(now - line.edge(cells.panes + 1)))

    def _dump(self) -> tuple[np.ndarray, dict[str, Any], dict[str, np.ndarray]]:
        codes, header, arrays = super()._dump()
        return codes, header | {"latest": self._index.latest, "oldest_pane": self._index.oldest}, arrays

    def _restore(self, codes: np.ndarray, header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None:
        line, latest, oldest = self.timeline, header["latest"], header["oldest_pane"]
        if latest is not None:
            low, high = (0, 2**52) if line.by_rows else (EARLIEST, LATEST)
            demand(type(latest) is float and low <= latest <= high and type(oldest) is int, "its clock is impossible")
            earliest, last = (low, high) if line.wall else (latest, latest)
            demand(line.oldest(earliest) <= oldest <= line.oldest(last), "its window does not match its clock")
            self._index = _Index(latest, oldest)
        super()._restore(codes, header, arrays)

    def _check_panes(self, panes: np.ndarray) -> None:
        newest = -math.inf if self._index.latest is None else self.timeline.pane(self._index.latest)
        reachable = newest < self._index.oldest + _PANE_REACH
        demand(reachable and between(panes, self._index.oldest, newest), "a pane is outside its window")
