"""An exact row window: a ring of checked rows, from which a read builds the statistics."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from streammetrics._inputs.keys import Key
from streammetrics._inputs.rules import LARGEST
from streammetrics._jit.steps import Step, assign, commit
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import RowWindow
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.rows import Rows
from streammetrics._statistics.statistic import between, demand, extended, stored
from streammetrics._windows.group_table import GroupTable
from streammetrics._windows.state import By, Chunk, Gathered, State


class RowBuffer(State):
    #: A row with every column's dtype and width. It is set before `restore`, which checks against it.
    model: Rows

    def __init__(self, settings: Settings, template: Bundle, learns_labels: bool) -> None:
        super().__init__(settings, template, learns_labels)
        assert isinstance(settings.window, RowWindow)
        self._size = settings.window.size
        #: The rows' columns, then "weight" and "group". They grow until they hold `_size` rows.
        self._ring: dict[str, np.ndarray] = {}
        self._seen = 0
        #: It has no panes, but a read may take this many rows as one.
        self._step = max(1, self._size // 50)

    def copy(self) -> Self:
        twin = super().copy()
        twin._ring = {name: column.copy() for name, column in self._ring.items()}
        return twin

    def _newest(self, count: int) -> np.ndarray:
        """The places of the last `count` rows, oldest first."""
        return np.arange(max(0, self._seen - count), self._seen) % self._size

    def _codes(self, count: int) -> np.ndarray:
        return self._ring["group"][self._newest(count)] if self._ring else np.zeros(0, np.int32)

    def _rows(self, places: np.ndarray | None = None) -> Rows:
        places = self._newest(self._size) if places is None else places
        columns = {name: column[places] for name, column in self._ring.items() if name != "group"}
        weight = columns.pop("weight")
        return Rows(columns, None if (weight == 1).all() else weight)

    def add(self, chunk: Chunk, also: Iterable[Step] = ()) -> None:
        if chunk.rows.size > self._size:
            chunk = chunk.take(slice(-self._size, None))
        count = chunk.rows.size
        crowded = self._admit(chunk, lambda: self._codes(self._size - count))
        steps = self._with_labels(also)
        weight = np.ones(1) if chunk.rows.weight is None else chunk.rows.weight
        columns = chunk.rows.columns | {"weight": weight, "group": chunk.groups.codes}
        needed = min(self._size, self._seen + count)
        places, ring = np.arange(self._seen, self._seen + count) % self._size, {}
        for name, column in columns.items():
            held = self._ring.get(name, column[:0])
            ring[name] = held if len(held) >= needed else extended(held, min(self._size, 2 * needed))
            steps.append((ring[name].__setitem__, places, column))
        commit([*steps, *assign(self, _ring=ring, _seen=self._seen + count)])
        if crowded or len(self.groups) > 2 * self._size + 16:
            groups, codes = self._only_groups(ring["group"][:needed])
            commit([(ring["group"].__setitem__, slice(needed), codes), *assign(self, groups=groups)])

    def absorb(self, other: Self, overflow: Key = None, also: Iterable[Step] = ()) -> int:
        """Only ever called with this buffer's own scratch state."""
        also = [*also, *assign(self, skipped=self.skipped + other.skipped)]
        if other._seen:
            groups = self.groups.encode_list(other.groups.keys, normal=True).take(other._codes(self._size))
            self.add(Chunk(other._rows(), groups), also)
        else:
            commit(also)
        return 0

    def pool(
        self,
        by: By,
        now: float | None = None,
        final: bool = False,
        groups: list[Key] | None = None,
        panes: range | None = None,
    ) -> Gathered:
        table = GroupTable(self.settings, self.bundle, False)
        table.groups, table.learned = self.groups, self.learned
        first, stop = max(0, self._seen - self._size), self._seen
        if panes is not None:
            first, stop = max(first, panes.start * self._step), min(stop, panes.stop * self._step)
        if first < stop:
            places = np.arange(first, stop) % self._size
            table.bundle.reserve(len(self.groups) if by == "group" else 1)
            table.bundle.add(self._rows(places), self._ring["group"][places] if by == "group" else 0)
        return table.pool(by, now)

    def live_panes(self) -> list[int]:
        return list(range(max(0, self._seen - self._size) // self._step, -(-self._seen // self._step)))

    def _dump(self) -> tuple[np.ndarray, dict[str, Any], dict[str, np.ndarray]]:
        if not self._seen:
            return self._codes(0), {}, {}
        columns, weight = self._rows()
        if self.learned is not None:
            positions = self._sorted_labels()[1].astype(np.int32)
            of_classes = (member.columns[:2] for member in self.bundle.members.values() if hasattr(member, "classes"))
            columns |= {name: positions[columns[name]] for names in of_classes for name in names}
        arrays = columns if weight is None else columns | {"weight": weight}
        return self._codes(self._size), {}, {f"buffer.{name}": arrays[name] for name in sorted(arrays)}

    def _restore(self, codes: np.ndarray, header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None:
        count = len(codes)
        demand(count <= self._size, "it buffers more rows than its window holds")
        if count:
            columns = {
                name: stored(arrays, f"buffer.{name}", column.dtype, (count, *column.shape[1:]))
                for name, column in self.model.columns.items()
            }
            weight = stored(arrays, "buffer.weight", np.float64, (count,)) if "buffer.weight" in arrays else None
            rows = Rows(columns, weight)
            demand(self.bundle.accepts(rows) and (weight is None or between(weight, 0, LARGEST)), "a row is impossible")
            self._ring = columns | {"weight": np.ones(count) if weight is None else weight, "group": codes}
            self._seen = count
