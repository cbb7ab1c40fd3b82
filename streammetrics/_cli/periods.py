"""Metrics period by period, for --every and for the report's charts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

import streammetrics as sm
from streammetrics._cli.values.interpreter import Arrays, take
from streammetrics._errors import InputError

MOST_PERIODS = 100_000
_MOST_PANES = 1000
_CHART_POINTS = 120
_MILLISECOND = timedelta(milliseconds=1)
_HOUR, _DAY = 3600, 86_400
#: Widths that a chart's periods grow through. Each divides the next, so that periods merge whole.
_SECONDS = (1, 5, 15, 60, 300, 900, _HOUR, 3 * _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 28 * _DAY, 364 * _DAY)


class Panes:
    """An accumulator for each pane of time that has rows. Pane `n` starts `n * width` ms after the epoch."""

    def __init__(self, template: sm.Accumulator, width: int) -> None:
        self._template = template
        self.width = width
        self.panes: dict[int, sm.Accumulator] = {}
        self._saved: dict[int, bytes] = {}

    def add(self, arguments: Arrays, seconds: np.ndarray) -> None:
        numbers = self._numbers(seconds)
        if (np.diff(numbers) < 0).any():
            order = np.argsort(numbers, kind="stable")
            numbers, arguments = numbers[order], take(arguments, order)
        edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        if len(self.panes.keys() | numbers[edges[:-1]].tolist()) > MOST_PERIODS:
            raise InputError(f"the log has more than {MOST_PERIODS:,} periods. Choose a longer --every")
        for start, stop in itertools.pairwise(edges):
            self._pane(int(numbers[start])).update(**take(arguments, slice(start, stop)))

    def _numbers(self, seconds: np.ndarray) -> np.ndarray:
        return np.rint(seconds * 1e6).astype(np.int64) // (self.width * 1000)

    def _pane(self, number: int) -> sm.Accumulator:
        """A pane that is about to change."""
        self._saved.pop(number, None)
        if number not in self.panes:
            self.panes[number] = self._template.copy()
        return self.panes[number]

    def to_bytes(self) -> dict[int, bytes]:
        """Each pane's bytes. Few panes change between one save and the next, and only those are packed."""
        self._saved = {number: self._saved.get(number) or pane.to_bytes() for number, pane in self.panes.items()}
        return self._saved


class Periods(Panes):
    """For --every. With a window, each period's report covers the window that ends with it."""

    def __init__(self, template: sm.Accumulator, every: timedelta, span: timedelta | None) -> None:
        step, length = every // _MILLISECOND, (span or every) // _MILLISECOND
        super().__init__(template, math.gcd(step, length))
        self._step, self._length = step // self.width, length // self.width
        if self._length > _MOST_PANES:
            raise InputError(f"--window may be at most {_MOST_PANES:,} times its common divisor with --every")

    def ends(self) -> list[float]:
        """When each period that has rows ends, in order."""
        stops = {(number // self._step + 1) * self._step for number in self.panes}
        return [stop * self.width / 1000 for stop in sorted(stops)]

    def ending_at(self, end: float) -> tuple[float, sm.Accumulator]:
        """When the report that ends at `end` starts, and its accumulator."""
        stop = round(end * 1000) // self.width
        parts = [self.panes[number] for number in range(stop - self._length, stop) if number in self.panes]
        merged = parts[0] if len(parts) == 1 else self._template.copy().merge(*parts)
        return (stop - self._length) * self.width / 1000, merged

    def release(self, end: float) -> None:
        """Drop the panes that the report ending at `end` was the last to need."""
        stop = round(end * 1000) // self.width
        for number in range(stop - self._length, min(stop, stop + self._step - self._length)):
            self.panes.pop(number, None)

    def keep_newest(self, count: int) -> None:
        """Drop the panes that the newest `count` periods do not need."""
        ends = self.ends()
        if len(ends) > count:
            oldest = round(ends[-count] * 1000) // self.width - max(self._length, self._step)
            self.panes = {number: pane for number, pane in self.panes.items() if number >= oldest}


class Trend(Panes):
    """For charts. The panes widen as the log proves longer, so that there are never many."""

    def __init__(self, template: sm.Accumulator, *, timed: bool) -> None:
        super().__init__(template, 1000)
        self.timed = timed

    def add(self, arguments: Arrays, seconds: np.ndarray) -> None:
        """Where the log has no times, `seconds` are row numbers."""
        while self._too_fine(seconds):
            wider = next((1000 * width for width in _SECONDS if 1000 * width > self.width), 0)
            factor = wider // self.width if wider and self.timed else 2
            narrow, self.panes, self.width = self.panes, {}, self.width * factor
            for number, pane in narrow.items():
                self._pane(number // factor).merge(pane)
        super().add({name: values for name, values in arguments.items() if name != "group"}, seconds)

    def _too_fine(self, seconds: np.ndarray) -> bool:
        extremes = [*self._numbers(np.array([seconds.min(), seconds.max()])).tolist(), *self.panes]
        return max(extremes) - min(extremes) >= _CHART_POINTS

    def points(self, fewest_rows: int) -> Iterator[tuple[float, float, sm.Accumulator]]:
        """The start, end and accumulator of runs of panes that hold enough rows to be worth a point."""
        numbers = sorted(self.panes)
        rows = sum(pane.compute().count for pane in self.panes.values())
        run = max(1, min(len(numbers) // 8, math.ceil(fewest_rows * len(numbers) / max(rows, 1))))
        for index in range(0, len(numbers), run):
            chosen = numbers[index : index + run]
            merged = self._template.copy().merge(*(self.panes[number] for number in chosen))
            yield chosen[0] * self.width / 1000, (chosen[-1] + 1) * self.width / 1000, merged
