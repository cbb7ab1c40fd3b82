"""The kernels that count rows into cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from streammetrics._jit.kernel import In, Out, helper, kernel
from streammetrics._jit.vector_math import accumulate, product, stack_zeros

_BLOCK = 256


@helper
def _times(a: int, b: int) -> np.uint64:
    """The product of two numbers that fit 32 bits, which AVX2 multiplies in one instruction."""
    return np.uint64(np.uint32(a)) * np.uint64(np.uint32(b))


@kernel
def tally(
    major: In, stride: int, minor: In | None, slots: In | None, amounts: In | None,
    rows: Out, weights: Out | None, squares: Out | None,
) -> None:  # fmt: skip
    # Working out a block's cells apart vectorises that half. Unsigned indices spare numba its test for negative ones.
    cells, size = stack_zeros(1, _BLOCK, np.uint64)[0], rows.size
    for start in range(0, major.size, _BLOCK):
        first, count = np.uint64(start), np.uint64(min(_BLOCK, major.size - start))
        for j in range(count):
            cell = _times(major[first + j], stride) + np.uint64(0 if minor is None else minor[first + j])
            cells[j] = cell if slots is None else cell + _times(slots[first + j], rows.shape[1])
        flat = rows.reshape(size)
        for j in range(count):
            flat[cells[j]] += 1
        if weights is not None and squares is not None:
            flat_weights, flat_squares = weights.reshape(size), squares.reshape(size)
            for j in range(count):
                amount = 1.0 if amounts is None else amounts[first + j]
                flat_weights[cells[j]] += amount
                flat_squares[cells[j]] += amount * amount


@helper
def _as_integer(value: Any) -> Any:
    """0 and 1 as themselves, and anything else as an integer with some higher bit set."""
    if isinstance(value, (np.float32, np.float64)):
        return np.int64(value == 1) + 2 * np.int64((value != 0) & (value != 1))
    return np.int64(value)


@kernel
def count_binary(predicted: In, actual: In, slot: int, rows: Out, weights: Out | None, squares: Out | None) -> bool:
    """`tally` for one slot of unweighted 0s and 1s. Any other value changes nothing and gives False."""
    if actual.size != predicted.size:
        return False
    positives = alarms = hits = stray = 0
    for i in range(actual.size):
        a_bits, p_bits = _as_integer(actual[i]), _as_integer(predicted[i])
        stray |= a_bits | p_bits
        positives += a_bits
        alarms += p_bits
        hits += a_bits & p_bits
    if stray & ~1:
        return False
    for cell, count in enumerate((actual.size - positives - alarms + hits, alarms - hits, positives - hits, hits)):
        rows[slot, cell] += count
        if weights is not None and squares is not None:
            weights[slot, cell] += count
            squares[slot, cell] += count
    return True


@kernel
def weigh_binary(actual: In, predicted: In, amounts: In, weights: Out, squares: Out) -> None:
    """`tally` for one slot's weights and squared weights, in registers and so vectorised."""
    tn = fp = fn = tp = tn2 = fp2 = fn2 = tp2 = 0.0
    for i in range(actual.size):
        w = amounts[i]
        positive = w * actual[i]  # each of these is exactly w or 0
        hit, alarm = positive * predicted[i], (w - positive) * predicted[i]
        miss, quiet = positive - hit, w - positive - alarm
        tn, fp, fn, tp = accumulate(tn, quiet), accumulate(fp, alarm), accumulate(fn, miss), accumulate(tp, hit)
        tn2, fp2 = accumulate(tn2, product(quiet, w)), accumulate(fp2, product(alarm, w))
        fn2, tp2 = accumulate(fn2, product(miss, w)), accumulate(tp2, product(hit, w))
    for cell, (weight, square) in enumerate(((tn, tn2), (fp, fp2), (fn, fn2), (tp, tp2))):
        weights[cell] += weight
        squares[cell] += square


@kernel
def count_classes(predicted: In, actual: In, classes: int, rows: Out, weights: Out | None, squares: Out | None) -> bool:
    """`tally` for the first slot's matrix. Anything but a class number changes nothing and gives False."""
    if actual.size != predicted.size or actual.size > 1 << 18:  # a larger batch gains more from threads
        return False
    valid = 0
    for i in range(actual.size):
        a, p = actual[i], predicted[i]
        valid += (a >= 0) & (a < classes) & (a == np.floor(a)) & (p >= 0) & (p < classes) & (p == np.floor(p))
    if valid < actual.size:
        return False
    for i in range(actual.size):
        cell = np.uint64(np.int64(actual[i]) * classes + np.int64(predicted[i]))
        rows[0, cell] += 1
        if weights is not None and squares is not None:
            weights[0, cell] += 1
            squares[0, cell] += 1
    return True


@kernel
def count_labels(
    actual: In, predicted: In, slots: In | None, amounts: In | None, rows: Out, weights: Out | None, squares: Out | None
) -> None:
    """`tally` for rows of labels. A truth of -1 is unknown, and is not counted."""
    for i in range(actual.shape[0]):
        slot, amount = np.uint64(0 if slots is None else slots[i]), 1.0 if amounts is None else amounts[i]
        for j in range(actual.shape[1]):
            if actual[i, j] >= 0:
                cell = np.uint64(4 * j + 2 * actual[i, j] + predicted[i, j])
                rows[slot, cell] += 1
                if weights is not None and squares is not None:
                    weights[slot, cell] += amount
                    squares[slot, cell] += amount * amount


@kernel
def add_slots(source: In, sources: In, targets: In, factors: In | None, table: Out) -> None:
    for move in range(sources.size):
        into, taken = table[targets[move]], source[sources[move]]
        for cell in range(into.size):
            into[cell] += taken[cell] if factors is None else taken[cell] * factors[move]
