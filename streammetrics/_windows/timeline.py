"""The arithmetic of panes. A row window's "time" is the row's position in the stream."""

from __future__ import annotations

import math
from datetime import timedelta
from typing import Any

import numpy as np

from streammetrics._inputs.times import EARLIEST
from streammetrics._jit.kernel import In, Out, kernel
from streammetrics._jit.vector_math import exp_negative
from streammetrics._settings.windows import Decay, RowWindow, TimeWindow, Window, timed

# Decay is a window too. A row's weight is measured from the end of its pane, a generation, and a read
# scales each generation by its age. Nothing is rescaled in place, so a gap of any length is free.
_HALF_LIVES_PER_GENERATION = 4
_GENERATIONS = 17  # so a row stays for at least 64 half-lives


@kernel
def _panes(times: In, numerator: float, denominator: float, panes: Out) -> None:
    """`Timeline.pane` for a column. Most times are in the pane of the one before, which spares the divisions."""
    pane = start = end = 0.0
    for i in range(times.size):
        if not start <= times[i] < end:
            pane = np.floor(times[i] * denominator / numerator)
            pane += ((pane + 1) * numerator / denominator <= times[i]) - (pane * numerator / denominator > times[i])
            start, end = pane * numerator / denominator, (pane + 1) * numerator / denominator
        panes[i] = pane


@kernel
def _decayed(times: In, panes: In, weights: In | None, step: float, half_life: float, decayed: Out) -> None:
    for i in range(times.size):
        age = (panes[i if panes.size > 1 else 0] + 1) * step - times[i]
        decayed[i] = exp_negative(age / half_life * -math.log(2.0)) * (1.0 if weights is None else weights[i])


class Timeline:
    def __init__(self, window: Window) -> None:
        by_time = timed(window)
        self.by_rows = by_time is None
        self.wall = by_time is not None and by_time.clock == "wall"
        self.max_future = by_time.max_future.total_seconds() if by_time else 0.0
        self.half_life: float | None = None
        # The step is a fraction, so that edges such as 0.3 s are the floats that users would write.
        step: tuple[float, float]
        if isinstance(window, RowWindow):
            assert window.step is not None
            self.panes, step = window.size // window.step, (window.step, 1)
        elif isinstance(window, TimeWindow):
            self.panes = 60 if window.step == window.size / 60 else window.size // window.step
            numerator, denominator = window.size // timedelta(microseconds=1), self.panes * 10**6
            common = math.gcd(numerator, denominator)
            step = (numerator // common, denominator // common)
        else:
            assert isinstance(window, Decay)
            life = window.half_life
            self.half_life = life.total_seconds() if isinstance(life, timedelta) else life
            self.panes, step = _GENERATIONS, (_HALF_LIVES_PER_GENERATION * self.half_life, 1)
        self._numerator, self._denominator = map(float, step)
        #: A row younger than this is in the window, however the panes fall.
        self.span: float = self.edge(self.panes - 1)

    def edge(self, pane: Any) -> Any:
        """Where a pane starts."""
        return pane * self._numerator / self._denominator

    def pane(self, time: float) -> int:
        guess = math.floor(time * self._denominator / self._numerator)
        return guess + (self.edge(guess + 1) <= time) - (self.edge(guess) > time)

    def pane_of_each(self, times: np.ndarray) -> np.ndarray:
        panes = np.empty(len(times), np.int64)
        _panes(times, self._numerator, self._denominator, panes)
        return panes

    def earliest(self, now: float) -> float:
        """The earliest time that is not late by the system clock."""
        return now - self.span if self.wall else EARLIEST

    def oldest(self, now: float) -> int:
        """The first pane of the window that ends now."""
        return self.pane(now) - self.panes + 1

    def decay(self, age: Any) -> Any:
        assert self.half_life is not None
        return np.exp2(age / -self.half_life)

    def decayed_weights(self, times: np.ndarray, panes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """As at the end of each row's pane. There may be one pane for all."""
        assert self.half_life is not None
        decayed = np.empty(len(times))
        _decayed(times, panes, weights, self._numerator, self.half_life, decayed)
        return decayed
