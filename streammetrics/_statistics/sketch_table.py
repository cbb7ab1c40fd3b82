"""The sketch's hash tables, which share one arena so that a kernel can fill many in one call.

A table owns `room` entries of `keys` and `weights` from `offset` on, and four times as much of `index`.
Entries are dense, in order of arrival. The index holds an entry's position plus one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streammetrics._jit.kernel import In, Out, helper, kernel

# The columns of the directory, which has a row for each table.
OFFSET, ROOM, SIZE, SHIFT, COLUMNS = range(5)
#: At a quarter full, nearly every lookup ends at its first probe, so the branch predicts well.
INDEX_PER_ENTRY = 4


@helper
def _home(key: np.uint64, shift: np.uint64, index: Out) -> np.uint64:
    """Fibonacci hashing, which spreads runs of neighbouring bins almost without collisions."""
    return ((key >> shift) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - trailing_zeros(index.size))


@helper
def _find(key: np.uint64, shift: np.uint64, keys: Out, index: Out) -> np.uint64:
    """The place in `index` that holds this key, or the empty one where it belongs."""
    place = _home(key, shift, index)
    while index[place] != 0 and keys[index[place] - np.uint64(1)] != key:
        place = (place + np.uint64(1)) & np.uint64(index.size - 1)
    return place


@helper
def _add_known(
    new_keys: In, classes: In, amounts: In | None, start: np.uint64, stop: np.uint64,
    shift: np.uint64, keys: Out, weights: Out, index: Out,
) -> Any:  # fmt: skip
    """Add rows until one is not found at its first probe, and return that. This is the hot loop."""
    mask, one, flat = ~np.uint64(0) << shift, np.uint64(1), weights.reshape(weights.size)
    for i in range(start, stop):
        entry = index[_home(new_keys[i], shift, index)]
        if entry == 0 or keys[entry - one] != new_keys[i] & mask:
            return i
        # Spelling out the two widths keeps a multiplication out of the loop.
        cell = entry - one if weights.shape[1] == 1 else np.uint64(2) * (entry - one) + np.uint64(classes[i])
        flat[cell] += 1.0 if amounts is None else amounts[i]
    return stop


@helper
def _fill(
    new_keys: In, classes: In, amounts: In | None, start: int, stop: int,
    shift: np.uint64, size: int, limit: int, keys: Out, weights: Out, index: Out,
) -> tuple[Any, int]:  # fmt: skip
    """Add rows until one needs an entry past `limit`. Returns that row, or `stop`, and the new size."""
    i, end = np.uint64(start), np.uint64(stop)
    while True:
        i = _add_known(new_keys, classes, amounts, i, end, shift, keys, weights, index)
        if i >= end:
            return stop, size
        amount = 1.0 if amounts is None else amounts[i]
        if amount > 0.0:
            key = new_keys[i] & (~np.uint64(0) << shift)
            place = _find(key, shift, keys, index)
            if index[place] == 0:
                if size == limit:
                    return np.int64(i), size
                keys[size] = key
                for column in range(weights.shape[1]):
                    weights[size, column] = 0.0
                size += 1
                index[place] = size
            weights[index[place] - np.uint64(1), np.uint64(classes[i])] += amount
        i += np.uint64(1)


@helper
def _reindex(shift: np.uint64, size: int, keys: Out, weights: Out, index: Out) -> int:
    """Rebuild the index in place, joining entries that share a bin at this shift. Returns the new size."""
    for place in range(index.size):
        index[place] = 0
    kept = 0
    for entry in range(size):
        key = keys[entry] & (~np.uint64(0) << shift)
        found = _find(key, shift, keys, index)
        fresh = index[found] == 0
        if fresh:
            keys[kept] = key
            kept += 1
            index[found] = kept
        into = index[found] - np.uint64(1)
        for column in range(weights.shape[1]):
            weights[into, column] = weights[entry, column] + (0.0 if fresh else weights[into, column])
    return kept


@kernel
def insert(
    new_keys: In, classes: In, amounts: In | None, starts: In, tables: In, max_bins: int,
    progress: Out, directory: Out, keys: Out, weights: Out, index: Out, least_shifts: In,
) -> int:  # fmt: skip
    """Add run `r` of the rows to table `tables[r]`, whose shift is first raised to `least_shifts[r]`.

    `progress` is the run, the row and the arena's used length. Returns 0 when done, and otherwise the
    length that the arena needs before a further call can go on.
    """
    run, row, used = progress[0], progress[1], progress[2]
    stale = False
    while run < tables.size:
        table = directory[tables[run]]
        if table[SHIFT] < least_shifts[run]:
            table[SHIFT], stale = least_shifts[run], True
        offset, room, shift, stop = table[OFFSET], table[ROOM], np.uint64(table[SHIFT]), starts[run + 1]
        if room > 0:
            own_keys, own_weights = keys[offset : offset + room], weights[offset : offset + room]
            own_index = index[offset * INDEX_PER_ENTRY : (offset + room) * INDEX_PER_ENTRY]
            if stale:
                table[SIZE] = _reindex(shift, table[SIZE], own_keys, own_weights, own_index)
            row, table[SIZE] = _fill(
                new_keys, classes, amounts, row, stop,
                shift, table[SIZE], min(room, max_bins), own_keys, own_weights, own_index,
            )  # fmt: skip
        stale = row < stop
        if not stale:
            run += 1
        elif table[SIZE] == max_bins:
            # One step at a time, so that the shift ends as the smallest that fits, whatever the order of rows.
            table[SHIFT] += 1
        else:
            wider = 2 if room == 0 else room * (4 if 2 * room < max_bins else 2)
            start = offset if offset + room == used else used
            if start + wider > keys.size:
                progress[0], progress[1], progress[2] = run, row, used
                return start + wider
            for entry in range(table[SIZE]):
                keys[start + entry] = keys[offset + entry]
                for column in range(weights.shape[1]):
                    weights[start + entry, column] = weights[offset + entry, column]
            table[OFFSET], table[ROOM], used = start, wider, start + wider
    progress[2] = used
    return 0
