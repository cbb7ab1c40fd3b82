"""The class that every task shares: reading, merging and saving."""

from __future__ import annotations

import base64
import dataclasses
import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, ClassVar, Self

from streammetrics._errors import FormatError, InputError, MergeError, brief
from streammetrics._formulas.catalogue import choose, needs
from streammetrics._formulas.metric import Snapshot
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.keys import Key
from streammetrics._inputs.times import EARLIEST, EPOCH, LATEST, as_seconds
from streammetrics._results.collections import GroupResults, History
from streammetrics._results.result import Result
from streammetrics._settings.settings import ARGUMENTS, Settings
from streammetrics._settings.windows import RowWindow, TimeWindow, timed
from streammetrics._statistics.bundle import make_bundle
from streammetrics._storage import container
from streammetrics._tasks.feeding import feed, read_chunk
from streammetrics._tasks.intake import Intake
from streammetrics._tasks.reader import Reader
from streammetrics._windows.pane_table import PaneTable
from streammetrics._windows.row_buffer import RowBuffer
from streammetrics._windows.state import NoRoomError, Pooled, State
from streammetrics._windows.table import Table


class Accumulator(Intake):
    """What `Binary`, `Multiclass`, `Multilabel`, `Regression` and `Summary` have in common.

    Any thread may call any method at any time. These keywords work on every task where they apply:

    - `metrics`: the names to keep, where "default" stands for all but the opt-in ones.
    - `nan_policy`: "raise", or "omit" to drop rows with a missing value and count them in `skipped`.
    - `ignore_label`: rows with this true label are left out.
    - `zero_division`: the value of a ratio of counts whose denominator is zero: 0, 1 or NaN.
    - `window`: a `RowWindow`, `TimeWindow` or `Decay`.
    - `max_groups`, `max_bins`: limits on the number of groups and on the size of a score sketch.
    """

    __module__ = "streammetrics"

    _reader_type: ClassVar[type[Reader]]

    def _configure(self, settings: Settings, metrics: Any) -> None:
        self._metrics = choose(settings, metrics)
        self._settings = dataclasses.replace(settings, metrics=tuple(self._metrics))
        self._reader = self._reader_type(self._settings, needs(self._metrics))
        self._template = make_bundle(self._settings, self._reader.needs)
        self._start(self._new_state())

    def _new_state(self) -> State:
        window = self._settings.window
        buffered = isinstance(window, RowWindow) and window.step is None
        return (Table if window is None else RowBuffer if buffered else PaneTable)(self._settings, self._template)

    def _twin(self, state: State) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._start(state)
        return twin

    def _blank(self) -> Self:
        """An empty accumulator with the same settings."""
        return self._twin(self._new_state())

    def _settled(self) -> State:
        """The state, with every row given so far in it. The lock must be held."""
        self._drain()
        if self._staging is not None:
            self._land(self._staging, wait=True)
            self._staging.raise_once()
        return self._state

    def _replace(self, state: State) -> None:
        """Forget every row, buffered or on its way from a GPU, and go on from `state`."""
        with self._lock:
            self._drain()
            if self._staging is not None:
                self._staging.discard()
            self._install(state)

    def _result(self, pooled: Pooled, slot: int = 0, skipped: int = 0, late: int = 0) -> Result:
        return Result(Snapshot(self._settings, pooled.labels, pooled.bundle, slot), self._metrics, skipped, late)

    def compute(self, *, reset: bool = False, now: Any = None) -> Result:
        """The metrics over all groups. `reset=True` also clears, in the same step, so no row is lost.

        `now` looks at a window of time from a later moment, and changes nothing.
        """
        moment = None if now is None else _moment(now)
        with self._lock:
            state = self._settled()
            result = self._result(state.pool("all", moment, reset), 0, state.skipped, state.late)
            if reset:
                self._install(self._new_state())
        return result

    def compute_groups(self, *, now: Any = None) -> GroupResults:
        """A mapping from each group's key to its `Result`. Rows without a group have the key None."""
        moment = None if now is None else _moment(now)
        with self._lock:
            pooled = self._settled().pool("group", moment)
        return GroupResults({key: self._result(pooled, slot) for slot, key in enumerate(pooled.keys)})

    def history(self) -> History:
        """A sequence of `(start, Result)` for the panes of a `TimeWindow` that have rows, oldest first."""
        window, line = self._settings.window, self._timeline
        if not isinstance(window, TimeWindow) or line is None:
            raise InputError("history() lists the panes of a time window. Pass window=TimeWindow(...)")
        with self._lock:
            pooled = self._settled().pool("pane")
        starts: list[datetime] = [EPOCH + timedelta(seconds=line.edge(pane)) for pane in pooled.keys]
        return History([(start, self._result(pooled, slot)) for slot, start in enumerate(starts)], window.step)

    def evaluate(self, y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Result:
        """The metrics of this batch alone, without any window. The accumulator is unchanged."""
        settings = self._settings
        state = Table(
            settings if settings.window is None else dataclasses.replace(settings, window=None), self._template
        )
        feed(state, self._reader, Batch(self._reader.pair(y_true, y_pred), sample_weight))
        return self._result(state.pool("all"), 0, state.skipped)

    def reset(self) -> None:
        """Forget every row, and any learned labels."""
        self._replace(self._new_state())

    def copy(self) -> Self:
        """An independent accumulator with the same settings and rows."""
        with self._lock:
            return self._twin(self._settled().copy())

    def merge(self, *others: Self) -> Self:
        """Add the rows of accumulators with the same settings, and return this one. They are unchanged."""
        for other in others:
            self._check_mergeable(other)
        if others:
            # Joining copies first makes this all or nothing, and never holds two locks at once.
            joined = others[0].copy()
            for other in others[1:]:
                joined._take_over(other.copy())
            self._take_over(joined)
        return self

    def _absorb(self, other: Self, overflow: Key) -> int:
        """`merge`, pooling the groups that do not fit under the key `overflow`. Returns how many there were."""
        self._check_mergeable(other)
        return self._take_over(other.copy(), overflow)

    def _check_mergeable(self, other: object) -> None:
        if not isinstance(other, Accumulator):
            raise MergeError(f"only accumulators can be merged, not {type(other).__name__}")
        self._settings.check_same(other._settings)
        if self._settings.window is not None and timed(self._settings.window) is None:
            raise MergeError(
                f"window={self._settings.window} cannot be merged, because the rows of two accumulators have no "
                "order. Use a TimeWindow, or a Decay with a duration"
            )

    def _take_over(self, unshared: Self, overflow: Key = None) -> int:
        with self._lock:
            try:
                pooled = self._settled().absorb(unshared._state, overflow)
            except NoRoomError as error:
                limit = f"max_groups={self._settings.max_groups:,}"
                raise InputError(f"merging needs more groups than {limit}: {brief(error.key)} has no place") from None
            self._note_room()
        return pooled

    def _detach(self) -> Self:
        """Move everything accumulated into a new accumulator, keeping only the clock.

        Background threads call this, so it waits for a GPU without the lock, which would stall `update`,
        and it leaves a GPU batch's error for `_settled` to raise.
        """
        if (staging := self._staging) is not None:
            with self._lock:
                links = staging.links()
            for link in links:
                link.wait()
        with self._lock:
            self._drain()
            if staging is not None:
                self._land(staging, wait=False)
            state = self._state
            self._install(state.sequel())
        return self._twin(state)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        return self.copy() if type(other) is int and other == 0 else NotImplemented  # where sum() starts

    def to_bytes(self) -> bytes:
        """The settings and state in the stored format, for `from_bytes`."""
        with self._lock:
            header, arrays = self._settled().dump()
        return container.pack({"kind": "accumulator", "settings": self._settings.to_json(), **header}, arrays)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_bytes` to exactly this path. A crash leaves either the old file or the new."""
        container.write_atomically(path, self.to_bytes())

    def _restore(self, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Fill this new accumulator from a file's content."""
        state = self._new_state()
        if isinstance(state, RowBuffer):
            example = Batch(self._reader.pair(*self._reader.example()))
            state.model = read_chunk(self._new_state(), self._reader, example, 0, 1, 0.0)[0].rows
        state.restore(header, arrays)
        self._install(state)

    def state_dict(self) -> dict[str, Any]:
        """The state for a training checkpoint. It is plain text, so `torch.load(weights_only=True)` takes it."""
        return {"streammetrics": base64.b64encode(self.to_bytes()).decode()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the state with one from `state_dict`. Other settings are a `MergeError`."""
        from streammetrics import from_bytes

        if not isinstance(state, Mapping) or "streammetrics" not in state:
            raise FormatError("this is not what state_dict() returned: the key 'streammetrics' is missing")
        with container.damage_as_format_error():
            loaded = from_bytes(base64.b64decode(state["streammetrics"], validate=True))
        self._settings.check_same(loaded._settings)
        self._replace(loaded._state)

    def __reduce__(self) -> tuple[Any, ...]:
        from streammetrics import from_bytes

        return from_bytes, (self.to_bytes(),)

    def warm_up(self) -> None:
        """Compile, or load from the cache, the kernels that these settings use, so that no later call waits.

        This covers lists and arrays of int64, int32, bool, float64 and float32. The state is unchanged.
        """
        from streammetrics._tasks.warm_up import exercise

        exercise(self)

    def __repr__(self) -> str:
        settings, plain = self._settings, Settings(self._settings.task)
        shown = {name: getattr(settings, name) for name in ARGUMENTS[settings.task]}
        if settings.metrics == tuple(choose(settings, None)):
            del shown["metrics"]
        if settings.task == "binary" and settings.labels == (0, 1):
            del shown["labels"]
        listed = ", ".join(f"{name}={brief(value)}" for name, value in shown.items() if value != getattr(plain, name))
        return f"{type(self).__name__}({listed})"


def _moment(now: Any) -> float:
    seconds = as_seconds(now)
    if seconds is None or not EARLIEST <= seconds <= LATEST:
        raise InputError(f"now must be a datetime or a time in epoch seconds, not {brief(now)}")
    return seconds
