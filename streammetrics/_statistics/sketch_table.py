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
#: Added to a row's class if it counts only in its bin's weight, or only in that of the tie. Merging needs these.
ONLY_BIN, ONLY_TIE = 2, 4
#: Counting ties takes half as long again, and any that go uncounted only widen the bounds. So they are counted for this
#: many rows after a run starts, and after any row that is seen to tie in a bin with this share of the weight.
_ROWS_WATCHED, _HEAVY_BIN = 1 << 12, 1 / 500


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
    if kind < ONLY_TIE:
        weights[entry, column] += amount
    if ties.shape[1] and not ONLY_BIN <= kind < ONLY_TIE:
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
    new_keys: In, classes: In | None, amounts: In | None, start: int, stop: int, stretch: int, rows: int,
    shift: np.uint64, size: int, limit: int, keys: Out, weights: Out, ties: Out, index: Out,
) -> tuple[Any, int]:  # fmt: skip
    """Add rows until one needs an entry past `limit`. Returns that row, or `stop`, and the new size.

    At most `stretch` rows take the hot loop before one may change its entry's score. `rows` came before.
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
            last = min(end, i + np.uint64(stretch))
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
                _add_to_entry(key, ONLY_BIN + column, amount, index[found] - np.uint64(1), keys, weights, ties)
    return kept


@kernel
def insert(
    new_keys: In, classes: In | None, amounts: In | None, starts: In, tables: In, least_shifts: In, stretch: int,
    progress: Out, max_bins: int, arena_used: Out, directory: Out, keys: Out, weights: Out, ties: Out, index: Out,
) -> int:  # fmt: skip
    """Add run `r` of the rows to table `tables[r]`, whose shift is first raised to `least_shifts[r]`.

    `progress` is the run and the row to go on from. Returns 0 when done, and otherwise the
    length that the arena needs before a further call can go on.
    """
    run, row, used = progress[0], progress[1], arena_used[0]
    stale = False
    while run < tables.size:
        table = directory[tables[run]]
        if table[SHIFT] < least_shifts[run]:
            table[SHIFT], stale = least_shifts[run], True
        offset, room, shift, stop = table[OFFSET], table[ROOM], np.uint64(table[SHIFT]), starts[run + 1]
        if room > 0:
            own_keys, own_weights = keys[offset : offset + room], weights[offset : offset + room]
            own_ties = ties[offset : offset + room]
            own_index = index[offset * INDEX_PER_ENTRY : (offset + room) * INDEX_PER_ENTRY]
            if stale:
                table[SIZE] = _reindex(shift, table[SIZE], own_keys, own_weights, own_ties, own_index)
            row, table[SIZE] = _fill(
                new_keys, classes, amounts, row, stop, stretch, table[ROWS] + row - starts[run],
                shift, table[SIZE], min(room, max_bins), own_keys, own_weights, own_ties, own_index,
            )  # fmt: skip
        stale = row < stop
        if not stale:
            table[ROWS] += stop - starts[run]
            run += 1
        elif table[SIZE] == max_bins:
            # One step at a time, so that the shift ends as the smallest that fits, whatever the order of rows.
            table[SHIFT] += 1
        else:
            wider = 2 if room == 0 else room * (4 if 2 * room < max_bins else 2)
            start = offset if offset + room == used else used
            if start + wider > keys.size:
                progress[0], progress[1], arena_used[0] = run, row, used
                return start + wider
            for entry in range(table[SIZE]):
                _move(offset + entry, start + entry, 1.0, keys, weights, ties)
            table[OFFSET], table[ROOM], used = start, wider, start + wider
    progress[0], arena_used[0] = run, used
    return 0
