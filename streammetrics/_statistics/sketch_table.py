"""The sketch's hash tables, which share one arena so that a kernel can fill many in one call.

A table owns `room` entries of `keys`, `weights` and `ties` from `offset` on, and four times as much of `index`.
Entries are dense, in order of arrival. The index holds an entry's position plus one.

An entry's key is that of one score in its bin. With two classes, `ties` has the part of each class's weight that
is known to have that very score. So a heavy tie stays known as one however wide its bin gets.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import trailing_zeros

# The columns of the directory, which has a row for each table.
OFFSET, ROOM, SIZE, SHIFT, ROWS, COLUMNS = range(6)
#: At a quarter full, nearly every lookup ends at its first probe, so the branch predicts well.
INDEX_PER_ENTRY = 4
#: Added to a row's class if it counts only in its bin's weight, or only in that of the tie. Joining bins needs these.
_ONLY_BIN, _ONLY_TIE = 2, 4
#: Counting ties takes half as long again, and any that go uncounted only widen the bounds. So they are counted for this
#: many rows after a run starts, and after any row that is seen to tie in a bin with this share of the weight.
_ROWS_WATCHED, _HEAVY_BIN = 1 << 12, 1 / 500
#: How many rows may pass between looks for a tie. One more is prime, so that rows in a pattern all get a turn.
_STRETCH = 250


@helper
def _home(key: np.uint64, shift: np.uint64, index: Out) -> np.uint64:
    """Fibonacci hashing, which spreads runs of neighbouring bins almost without collisions."""
    return ((key >> shift) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - trailing_zeros(np.int64(index.size)))


@helper
def _find(key: np.uint64, shift: np.uint64, keys: Out, index: Out) -> np.uint64:
    """The place in `index` that holds this key's bin, or the empty one where it belongs."""
    place = _home(key, shift, index)
    while index[place] != 0 and (keys[index[place] - np.uint64(1)] ^ key) >> shift:
        place = (place + np.uint64(1)) & np.uint64(index.size - 1)
    return place


@helper
def _add_known(
    new_keys: In, classes: In | None, amounts: In | None, start: np.uint64, stop: np.uint64, watching: Any,
    shift: np.uint64, keys: Out, weights: Out, ties: Out, index: Out,
) -> Any:  # fmt: skip
    """Add rows until one is not found at its first probe, and return that. This is the hot loop."""
    one, flat, flat_ties = np.uint64(1), weights.reshape(weights.size), ties.reshape(ties.size)
    low_bits = (one << shift) - one
    for i in range(start, stop):
        entry = index[_home(new_keys[i], shift, index)]
        if entry == 0:
            return i
        difference, amount = keys[entry - one] ^ new_keys[i], 1.0 if amounts is None else amounts[i]
        cell = entry - one if classes is None else np.uint64(2) * (entry - one) + np.uint64(classes[i])
        if difference > low_bits:
            return i
        flat[cell] += amount
        if classes is not None and watching:
            flat_ties[cell] += amount * (difference == 0)
    return stop


@helper
def _add_to_entry(
    key: np.uint64, kind: Any, amount: float, entry: np.uint64, keys: Out, weights: Out, ties: Out
) -> None:
    """Add one row. Its score becomes the entry's if the entry's own has proved light."""
    column = np.uint64(kind & 1)
    if kind < _ONLY_TIE:
        weights[entry, column] += amount
    if ties.shape[1] and not _ONLY_BIN <= kind < _ONLY_TIE:
        tied = ties[entry, 0] + ties[entry, 1]
        if keys[entry] != key and (tied < amount or 16.0 * tied < weights[entry, 0] + weights[entry, 1]):
            keys[entry], ties[entry, 0], ties[entry, 1] = key, 0.0, 0.0
        if keys[entry] == key:
            ties[entry, column] += amount


@helper
def _move(source: int, target: int, scale: float, keys: Out, weights: Out, ties: Out) -> None:
    keys[target] = keys[source]
    for column in range(weights.shape[1]):
        weights[target, column] = weights[source, column] * scale
    for column in range(ties.shape[1]):
        ties[target, column] = ties[source, column] * scale


@helper
def _fill(
    new_keys: In, classes: In | None, amounts: In | None, start: int, stop: int, rows: int,
    shift: np.uint64, size: int, limit: int, keys: Out, weights: Out, ties: Out, index: Out,
) -> tuple[Any, int]:  # fmt: skip
    """Add rows until one needs an entry past `limit`. Returns that row, or `stop`, and the new size.

    At most `_STRETCH` rows take the hot loop before one may change its entry's score. `rows` came before.
    """
    i, end, watched = np.uint64(start), np.uint64(stop), np.uint64(start + _ROWS_WATCHED)
    last = i
    while i < end:
        amount = 1.0 if amounts is None else amounts[i]
        if amount > 0.0:
            place = _find(new_keys[i], shift, keys, index)
            if index[place] == 0:
                if size == limit:
                    return np.int64(i), size
                _move(size, size, 0.0, keys, weights, ties)
                keys[size] = new_keys[i]
                size += 1
                index[place] = size
            entry = index[place] - np.uint64(1)
            weight = weights[entry, 0] + weights[entry, weights.shape[1] - 1]
            if (
                keys[entry] == new_keys[i]
                and weight > amount * (rows + np.int64(i) - start + _ROWS_WATCHED) * _HEAVY_BIN
            ):
                watched = i + np.uint64(4 * _ROWS_WATCHED)
            _add_to_entry(
                new_keys[i], 0 if classes is None else np.int64(classes[i]), amount, entry, keys, weights, ties
            )
        i += np.uint64(1)
        if i > last:
            last = min(end, i + np.uint64(_STRETCH))
        watching = i < watched or shift == 0
        i = _add_known(new_keys, classes, amounts, i, last, watching, shift, keys, weights, ties, index)
    return stop, size


@helper
def _reindex(shift: np.uint64, size: int, keys: Out, weights: Out, ties: Out, index: Out) -> int:
    """Rebuild the index in place, joining entries that share a bin at this shift. Returns the new size."""
    for place in range(index.size):
        index[place] = 0
    kept = 0
    for entry in range(size):
        key = keys[entry]
        found = _find(key, shift, keys, index)
        if index[found] == 0:
            _move(entry, kept, 1.0, keys, weights, ties)
            kept += 1
            index[found] = kept
        else:
            for column in range(weights.shape[1] + ties.shape[1]):
                amount = weights[entry, column] if column < 2 else ties[entry, column - 2]
                _add_to_entry(key, _ONLY_BIN + column, amount, index[found] - np.uint64(1), keys, weights, ties)
    return kept


@helper
def _fill_from(
    new_keys: In, new_weights: In, new_ties: In, scale: float, start: int, stop: int,
    shift: np.uint64, size: int, limit: int, keys: Out, weights: Out, ties: Out, index: Out,
) -> tuple[Any, int]:  # fmt: skip
    """`_fill` with entries of another table for rows. A tie comes along if it is most of its bin, or all of a class."""
    for i in range(np.uint64(start), np.uint64(stop)):
        key, first, last = new_keys[i], new_weights[i, 0] * scale, new_weights[i, new_weights.shape[1] - 1] * scale
        if first + last == 0.0:
            continue
        place = _find(key, shift, keys, index)
        is_new = index[place] == 0
        if is_new:
            if size == limit:
                return np.int64(i), size
            keys[size], weights[size, 0], weights[size, weights.shape[1] - 1] = key, 0.0, 0.0
            size += 1
            index[place] = size
        entry = index[place] - np.uint64(1)
        if not ties.shape[1]:
            weights[entry, 0] += first
            continue
        first_tie, last_tie = new_ties[i, 0] * scale, new_ties[i, 1] * scale
        if 2.0 * (first_tie + last_tie) <= first + last:
            first_tie, last_tie = first_tie * (first_tie == first), last_tie * (last_tie == last)
        weights[entry, 0] += first
        weights[entry, 1] += last
        tie, tied = first_tie + last_tie, ties[entry, 0] + ties[entry, 1]
        lighter = (tied < tie) | ((tie > 0.0) & (16.0 * tied < weights[entry, 0] + weights[entry, 1]))
        if is_new or (lighter and keys[entry] != key):
            keys[entry], ties[entry, 0], ties[entry, 1] = key, first_tie, last_tie
        elif keys[entry] == key:
            ties[entry, 0] += first_tie
            ties[entry, 1] += last_tie
    return stop, size


@helper
def _opened(table: Out, stale: bool, keys: Out, weights: Out, ties: Out, index: Out) -> tuple[Out, Out, Out, Out]:
    """A table's own parts of the arena. `stale` says that its shift or its room has changed."""
    start, stop = table[OFFSET], table[OFFSET] + table[ROOM]
    places = index[start * INDEX_PER_ENTRY : stop * INDEX_PER_ENTRY]
    own = keys[start:stop], weights[start:stop], ties[start:stop], places
    if stale:
        table[SIZE] = _reindex(np.uint64(table[SHIFT]), table[SIZE], own[0], own[1], own[2], own[3])
    return own


@helper
def _make_room(table: Out, least: int, max_bins: int, arena_used: Out, keys: Out, weights: Out, ties: Out) -> int:
    """Widen a full table's bins, or give it room for `least` or more. Returns 0, or the arena's length for that."""
    if table[SIZE] == max_bins:
        # One step at a time, so that the shift ends as the smallest that fits, whatever the order of rows.
        table[SHIFT] += 1
        return 0
    offset, room = table[OFFSET], table[ROOM]
    wider = max(least, room * (4 if 2 * room < max_bins else 2))
    start = offset if offset + room == arena_used[0] else arena_used[0]
    if start + wider > keys.size:
        return start + wider
    for entry in range(table[SIZE]):
        _move(offset + entry, start + entry, 1.0, keys, weights, ties)
    table[OFFSET], table[ROOM], arena_used[0] = start, wider, start + wider
    return 0


@kernel
def insert(
    new_keys: In, classes: In | None, amounts: In | None, starts: In, tables: In,
    progress: Out, max_bins: int, arena_used: Out, directory: Out, keys: Out, weights: Out, ties: Out, index: Out,
) -> int:  # fmt: skip
    """Add run `r` of the rows to table `tables[r]`.

    `progress` is the run and the row to go on from. Returns 0 when done, and otherwise the
    length that the arena needs before a further call can go on.
    """
    run, row, stale = progress[0], progress[1], False
    while run < tables.size:
        table, stop = directory[tables[run]], starts[run + 1]
        if table[ROOM] > 0:
            own = _opened(table, stale, keys, weights, ties, index)
            row, table[SIZE] = _fill(
                new_keys, classes, amounts, row, stop, table[ROWS] + row - starts[run],
                np.uint64(table[SHIFT]), table[SIZE], min(table[ROOM], max_bins), own[0], own[1], own[2], own[3],
            )  # fmt: skip
        stale = row < stop
        needed = _make_room(table, 2, max_bins, arena_used, keys, weights, ties) if stale else 0
        if needed:
            progress[0], progress[1] = run, row
            return needed
        if not stale:
            table[ROWS] += stop - starts[run]
            run += 1
    progress[0] = run
    return 0


@kernel
def merge(
    new_keys: In, new_weights: In, new_ties: In, sources: In, scales: In, tables: In, least_shifts: In, least_rooms: In,
    progress: Out, max_bins: int, arena_used: Out, directory: Out, keys: Out, weights: Out, ties: Out, index: Out,
) -> int:  # fmt: skip
    """`insert` for the tables of another arena, of which `sources` has the rows of the directory.

    Table `tables[r]` first has its shift raised to `least_shifts[r]`, and grows at once to `least_rooms[r]`.
    """
    run, done, stale = progress[0], progress[1], False
    while run < tables.size:
        table, offset, count = directory[tables[run]], sources[run, OFFSET], sources[run, SIZE]
        if table[SHIFT] < least_shifts[run]:
            table[SHIFT], stale = least_shifts[run], True
        if table[ROOM] > 0:
            own = _opened(table, stale, keys, weights, ties, index)
            stop, table[SIZE] = _fill_from(
                new_keys, new_weights, new_ties, scales[run], offset + done, offset + count,
                np.uint64(table[SHIFT]), table[SIZE], min(table[ROOM], max_bins), own[0], own[1], own[2], own[3],
            )  # fmt: skip
            done = stop - offset
        stale = done < count
        needed = _make_room(table, least_rooms[run], max_bins, arena_used, keys, weights, ties) if stale else 0
        if needed:
            progress[0], progress[1] = run, done
            return needed
        if not stale:
            table[ROWS] += count
            run, done = run + 1, 0
    progress[0] = run
    return 0


def least_shift(max_bins: int, *arenas: tuple[np.ndarray, np.ndarray]) -> int:
    """A shift below which some tables cannot fit in one, given each arena's keys and those rows of its directory.

    One sort finds it, where `merge` would rebuild the table for each of some forty bits.
    """
    runs = []
    for keys, rows in arenas:
        enough = rows[: rows[:, SIZE].cumsum().searchsorted(2 * max_bins) + 1]
        runs += [keys[offset : offset + size] for offset, size in enough[:, [OFFSET, SIZE]].tolist()]
    ordered = np.sort(np.concatenate(runs))
    # Two neighbours stay in different bins until the shift passes their highest differing bit.
    return int(np.partition(ordered[1:] ^ ordered[:-1], -max_bins)[-max_bins]).bit_length()
