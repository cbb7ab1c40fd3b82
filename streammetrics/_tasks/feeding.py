"""Taking a batch into a state: in chunks, so that scratch memory is bounded, and all or nothing."""

from __future__ import annotations

import time

import numpy as np

from streammetrics._errors import InputError, bad_row, brief
from streammetrics._inputs.batch import Batch
from streammetrics._inputs.keys import GROUP_RULE, Key, group_key
from streammetrics._inputs.labels import ignored
from streammetrics._inputs.screen import LARGEST, Screen
from streammetrics._inputs.times import LATEST, screen_times
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._jit.threads import MOST_THREADS, run_each
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import timed
from streammetrics._statistics.rows import Rows
from streammetrics._tasks.reader import Part, Reader
from streammetrics._windows.state import UNGROUPED, Chunk, NoRoomError, State

# A chunk's columns should stay in cache. With groups, what is done once for each group matters more.
_CHUNK_ROWS = 1 << 16
_GROUPED_CHUNK_ROWS = 1 << 20
_CHUNK_VALUES = 1 << 20
#: A piece needs a state of its own, which fewer chunks than this would not repay.
_CHUNKS_PER_PIECE = 4


def demand_times(settings: Settings, batch: Batch) -> None:
    window = timed(settings.window)
    if window is not None and window.clock == "event" and batch.times is None and batch.size:
        raise InputError('time= is required with clock="event"')


def feed(state: State, reader: Reader, batch: Batch, admitted: bool = False, clock: float | None = None) -> None:
    """`admitted` says that `update_one` has checked the rows' groups and times already.

    `clock` is when the batch was given, if that was before now.
    """
    clock = time.time() if clock is None else clock
    if state.settings.window is not None:
        demand_times(state.settings, batch)
    step = min(_CHUNK_ROWS if batch.groups is None else _GROUPED_CHUNK_ROWS, _CHUNK_VALUES // reader.width or 1)

    def add(target: State, starts: range) -> State:
        for start in starts:
            chunk, skipped = read_chunk(target, reader, batch, start, min(start + step, batch.size), clock, admitted)
            if chunk.rows.size:
                target.add(chunk)
            target.skipped += skipped
        return target

    starts = range(0, batch.size, step)
    labels_before = len(state.learned or ())
    try:
        if len(starts) <= 1:
            add(state, starts)
        else:
            first, *rest = run_each(lambda piece: add(state.scratch(), piece), _pieces(starts, state))
            for piece in rest:
                first.absorb(piece)
            state.absorb(first)
    except BaseException as error:
        if state.learned is not None:
            state.learned.truncate(labels_before)
        if isinstance(error, NoRoomError):
            raise one_group_too_many(error.key, batch, state.settings.max_groups) from None
        raise


def _pieces(starts: range, state: State) -> list[range]:
    """The chunks in stretches that threads can take. The thread count plays no part, so it cannot change a sum."""
    count = 1
    if state.settings.window is None and state.learned is None:
        while count < MOST_THREADS and len(starts) >= 2 * count * _CHUNKS_PER_PIECE:
            count *= 2
    return [starts[len(starts) * i // count : len(starts) * (i + 1) // count] for i in range(count)]


def read_chunk(
    state: State, reader: Reader, batch: Batch, start: int, stop: int, clock: float, admitted: bool = False
) -> tuple[Chunk, int]:
    """These rows, checked and reduced, and how many of them were skipped."""
    settings = state.settings
    screen = Screen(start, settings.nan_policy == "omit")
    truth = batch.truth.take(start, stop)
    if settings.ignore_label is not None:
        screen.ignore(ignored(truth, settings.ignore_label))
    weight = times = None
    if batch.weights is not None:
        problem = "weights must be finite and not negative, and at most 1e100"
        weight = screen.within("sample_weight", batch.weights.take(start, stop), 0.0, LARGEST, problem)
    if batch.times is not None and (window := timed(settings.window)) is not None:
        latest = LATEST if admitted else min(clock + window.max_future.total_seconds(), LATEST)
        times = screen_times(batch.times.take(start, stop), screen, latest)
    columns = reader.reduce(Part(truth, batch.prediction, screen, state.learned))
    groups = UNGROUPED if batch.group is None else state.groups.encode_list([batch.group], normal=True)
    if batch.groups is not None:
        keys = batch.groups.take(start, stop)
        groups = state.groups.encode(keys)
        if not groups.valid:
            screen.reject("group", keys, groups.codes < 0, GROUP_RULE)
    chunk = Chunk(Rows(columns, weight), groups, times, clock, admitted)
    return (chunk if screen.keep is None else chunk.take(np.flatnonzero(screen.keep))), screen.skipped


def one_group_too_many(key: Key, batch: Batch, limit: int) -> InputError:
    problem = f"it is one group more than max_groups={limit:,}. Raise max_groups, or use coarser keys"
    if batch.groups is not None:
        wanted = Vocabulary([key], group_key)
        for start in range(0, batch.size, _CHUNK_ROWS):
            found = wanted.encode(batch.groups.take(start, min(start + _CHUNK_ROWS, batch.size))).codes == 0
            if found.any():
                return bad_row("group", start + int(found.argmax()), key, problem)
    return InputError(f"group is {brief(key)}, but {problem}")
