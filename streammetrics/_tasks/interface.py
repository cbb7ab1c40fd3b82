"""All that servers, the command line, torch and Dask may do with an accumulator, beyond its public methods."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from streammetrics._declarations.metric import Snapshot
from streammetrics._declarations.task import Task
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.keys import Key, group_key
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._statistics.replicated import BESIDE
from streammetrics._tasks.accumulator import Accumulator, unpack
from streammetrics._windows.group_table import GroupTable
from streammetrics._windows.kinds import new_state
from streammetrics._windows.state import State

_Kind = TypeVar("_Kind", bound=Accumulator)


def task_of(accumulator: Accumulator) -> Task:
    """Its settings, inputs and metrics."""
    return accumulator._task


def blank_like(accumulator: _Kind) -> _Kind:
    """An empty accumulator with the same settings, class and functions."""
    return accumulator._twin(new_state(accumulator._task))


def trial_of(accumulator: Accumulator) -> Accumulator:
    """An empty accumulator with the same settings for rows that are made up, which no user's function sees."""
    return accumulator._trial()


def restored_like(template: _Kind, data: bytes) -> _Kind:
    """The rows in these bytes, with the template's class and metrics. It raises as `load_state_dict` does."""
    return template._twin(template._adopted(*unpack(data)))


def check_mergeable(accumulator: Accumulator) -> None:
    """Raise `MergeError` if its window counts rows."""
    accumulator._check_mergeable(accumulator)


def merge_pooling(accumulator: Accumulator, other: Accumulator, overflow: Key) -> int:
    """`merge`, pooling the groups that do not fit under the key `overflow`. Returns how many there were."""
    accumulator._check_mergeable(other)
    return accumulator._absorb(other.copy()._intake.state, overflow)


def take_rows(accumulator: _Kind) -> _Kind:
    """Move everything accumulated into a new accumulator, keeping only the clock. Any thread may call it."""
    return accumulator._twin(accumulator._intake.take())


def is_empty(accumulator: Accumulator) -> bool:
    """Of an accumulator that can be merged. Its result would miss rows whose time is still to come."""
    with accumulator._intake.lock:
        state = accumulator._intake.settled()
        assert isinstance(state, GroupTable)
        return not (state.has_rows() or state.skipped or state.late)


def raise_deferred(accumulator: Accumulator) -> None:
    """A bad GPU batch raises once, in a call of the user's and never in the background."""
    with accumulator._intake.lock:
        accumulator._intake.settled()


def add_batch(accumulator: Accumulator, batch: Batch) -> None:
    """`update` for rows that are lined up, with any classes on their last axis."""
    accumulator._intake.add_batch(batch)


def add_skipped(accumulator: Accumulator, rows: int) -> None:
    """Count rows that were left out before they reached it."""
    with accumulator._intake.lock:
        accumulator._intake.state.skipped += rows


def with_group_keys(accumulator: _Kind, rename: Callable[[Key], Key]) -> _Kind:
    """A copy whose groups have other keys, unless two would then be one."""
    copy = accumulator.copy()
    state = copy._intake.state
    if len(set(keys := [None, *map(rename, state.groups.keys[1:])])) == len(keys):
        state.groups = Vocabulary(keys, group_key)
    return copy._twin(state)


class PaneReader:
    """Reads some statistics of a state that does not change meanwhile."""

    def __init__(self, task: Task, state: State, statistics: list[str], ungrouped: Key) -> None:
        self._task, self.skipped, self.late, self._ungrouped = task, state.skipped, state.late, ungrouped
        self._state = state.only(statistics)

    def panes(self) -> list[int] | None:
        """Those that have rows, oldest first, or None without a window."""
        return self._state.live_panes()

    def scopes(self, panes: range | None = None, groups: list[Key] | None = None) -> dict[Key, Snapshot]:
        """Of these panes or else of all: a snapshot of all rows under None, and one of these groups or else of each."""
        whole = self._state.pool("all", panes=panes).readable()
        scopes: dict[Key, Snapshot] = {None: Snapshot(self._task, whole.labels, whole.bundle, 0)}
        if len(self._state.groups) > 1:
            keys, bundle, labels = self._state.pool("group", groups=groups, panes=panes).readable()
            for slot, key in enumerate(keys):
                if (name := self._ungrouped if key is None else key) is not None:
                    scopes[name] = Snapshot(self._task, labels, bundle, slot, key)
        return scopes


@contextlib.contextmanager
def reading_panes(accumulator: Accumulator, keys: Collection[str], ungrouped: Key = None) -> Iterator[PaneReader]:
    """For reading these metrics several ways at one moment. Updates wait meanwhile.

    Rows without a group are read as one only if `ungrouped` gives it a name.
    """
    task = accumulator._task
    needed = {"base", *(need.name for key in keys for need in task.metrics[key].needs)}
    unknown = any(task.metrics[key].reads_result for key in keys)
    statistics = [name for name in task.template.members if unknown or name.removesuffix(BESIDE) in needed]
    with accumulator._intake.lock:
        yield PaneReader(task, accumulator._intake.settled(), statistics, ungrouped)
