"""The kinds of window."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.times import describe, duration
from streammetrics._settings.checks import one_of, real, whole

MOST_BUFFERED_ROWS = 10**7
MOST_PANES = 100_000
_MICROSECOND = timedelta(microseconds=1)
_MILLISECOND = timedelta(milliseconds=1)

Clock: TypeAlias = Literal["wall", "event"]


def _assign(window: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(window, name, value)


def _assign_clock(window: object, clock: Any, max_future: Any, step: timedelta) -> None:
    ahead = duration(max_future, "max_future")
    if one_of(clock, "clock", ("wall", "event")) == "wall" and ahead / step > 10**10:
        raise InputError("max_future is too long for so short a step or half-life")
    _assign(window, clock=clock, max_future=ahead)


def _check_panes(size: Any, step: Any) -> None:
    if not step or size % step or size // step > MOST_PANES:
        raise InputError(f"step must divide the window's size into whole panes, {MOST_PANES:,} at most")


@dataclass(frozen=True, init=False)
class RowWindow:
    """The last `size` rows.

    Without `step` the rows are buffered and the window is exact. With it, only statistics are kept,
    in panes of `step` rows, and the window is the newest `size / step` panes.
    """

    __module__ = "streammetrics"

    size: int
    step: int | None

    def __init__(self, size: int, step: int | None = None) -> None:
        size = whole(size, "size", 1, 2**52)
        if step is not None:
            step = whole(step, "step", 1, size)
            _check_panes(size, step)
        elif size > MOST_BUFFERED_ROWS:
            raise InputError(f"at most {MOST_BUFFERED_ROWS:,} rows are buffered. Pass step= for a longer window")
        _assign(self, size=size, step=step)


@dataclass(frozen=True, init=False, repr=False)
class TimeWindow:
    """The newest `size / step` panes of time, aligned to the epoch. `step` defaults to a sixtieth.

    With `clock="wall"` the window ends at the system clock. With `clock="event"` it ends at the newest
    time seen. A time more than `max_future` ahead of the system clock is an `InputError`.
    """

    __module__ = "streammetrics"

    size: timedelta
    step: timedelta
    clock: Clock
    max_future: timedelta

    def __init__(
        self,
        size: str | timedelta,
        step: str | timedelta | None = None,
        clock: Clock = "wall",
        max_future: str | timedelta = "1m",
    ) -> None:
        size = duration(size, "size")
        if size < 10 * _MILLISECOND:
            raise InputError("size must be at least 10ms")
        step = size / 60 if step is None else duration(step, "step")
        if step != size / 60:  # a sixtieth need not be a whole number of microseconds
            _check_panes(size, step)
        if step < 100 * _MICROSECOND:
            raise InputError("step must be at least 0.1ms")
        _assign(self, size=size, step=step)
        _assign_clock(self, clock, max_future, step)

    def __repr__(self) -> str:
        return f"TimeWindow({describe(self.size)!r}, step={describe(self.step)!r}{_clock_repr(self)})"


@dataclass(frozen=True, init=False, repr=False)
class Decay:
    """Exponential forgetting: a row's weight halves every `half_life` rows, or every such duration.

    `clock` and `max_future` are as for `TimeWindow`, and apply to durations only.
    """

    __module__ = "streammetrics"

    half_life: float | timedelta
    clock: Clock
    max_future: timedelta

    def __init__(
        self, half_life: float | str | timedelta, clock: Clock = "wall", max_future: str | timedelta = "1m"
    ) -> None:
        if isinstance(half_life, str | timedelta | np.timedelta64):
            half_life = duration(half_life, "half_life")
            if half_life < _MILLISECOND:
                raise InputError("half_life must be at least 1ms")
        else:
            half_life = real(half_life, "half_life, as a number of rows,", 0.25, 1e15)
            if clock != "wall":
                raise InputError('a number as half_life counts rows. With a clock, give a duration such as "10m"')
        _assign(self, half_life=half_life)
        _assign_clock(self, clock, max_future, half_life if isinstance(half_life, timedelta) else timedelta.max)

    def __repr__(self) -> str:
        if isinstance(self.half_life, timedelta):
            return f"Decay({describe(self.half_life)!r}{_clock_repr(self)})"
        return f"Decay({self.half_life:.15g})"


Window: TypeAlias = RowWindow | TimeWindow | Decay


def _clock_repr(window: TimeWindow | Decay) -> str:
    clock = "" if window.clock == "wall" else f", clock={window.clock!r}"
    usual = window.max_future == timedelta(minutes=1)
    return clock + ("" if usual else f", max_future={describe(window.max_future)!r}")


def timed(window: Window | None) -> TimeWindow | Decay | None:
    """The window, if it goes by time."""
    if isinstance(window, TimeWindow) or (isinstance(window, Decay) and isinstance(window.half_life, timedelta)):
        return window
    return None


_KINDS: dict[str, Any] = {"rows": RowWindow, "time": TimeWindow, "decay": Decay}


def window_to_json(window: Window) -> dict[str, Any]:
    kind = next(name for name, cls in _KINDS.items() if isinstance(window, cls))
    return {"kind": kind} | {
        name: {"microseconds": value // _MICROSECOND} if isinstance(value, timedelta) else value
        for name, value in vars(window).items()
    }


def window_from_json(stored: dict[str, Any]) -> Window:
    arguments: dict[str, Any] = {
        name: timedelta(microseconds=value["microseconds"]) if isinstance(value, dict) else value
        for name, value in stored.items()
    }
    return _KINDS[arguments.pop("kind")](**arguments)
