"""Finding the distinct values of a column, without a Python object for each row."""

from __future__ import annotations

import numpy as np

from streammetrics._inputs.arrays import Coded
from streammetrics._jit.kernel import In, Out, kernel

#: In a shorter column it is quicker to look each string up.
FEWEST_TO_CODE = 2048


@kernel
def _number_distinct(values: In, bits: int, index: Out, distinct: Out, codes: Out) -> int:
    """Open addressing; `index` holds a position in `distinct` plus one. Returns -1 when that is full."""
    count = 0
    mask = np.uint64(index.size - 1)
    for i in range(values.size):
        mixed = np.uint64(values[i]) * np.uint64(0x9E3779B97F4A7C15)
        place = mixed >> np.uint64(64 - bits)
        while index[place] != 0 and distinct[np.uint64(index[place] - 1)] != values[i]:
            place = (place + np.uint64(1)) & mask
        if index[place] == 0:
            if count == distinct.size:
                return -1
            distinct[count] = values[i]
            count += 1
            index[place] = count
        codes[i] = index[place] - 1
    return count


@kernel
def _hash_rows(rows: In, hashes: Out) -> None:
    for i in range(rows.shape[0]):
        mixed = 0
        for j in range(rows.shape[1]):
            mixed = (mixed + rows[i, j]) * 0x2545F4914F6CDD1D
        hashes[i] = mixed


@kernel
def _renumber(codes: Out, numbers: In) -> None:
    for i in range(codes.size):
        codes[i] = numbers[np.uint32(codes[i])]


def renumber(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`numbers[codes]` in place, for codes from `factorize`. numpy would first widen them."""
    _renumber(codes, numbers.astype(np.int32, copy=False))
    return codes


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct integers in order of appearance, and each row's position among them."""
    codes = np.empty(len(values), np.int32)
    room = min(len(values), 256 if len(values) <= 1 << 16 else 2048)
    while True:
        bits = (8 * room).bit_length()
        distinct = np.empty(room, np.int64)
        count = _number_distinct(values, bits, np.zeros(1 << bits, np.int32), distinct, codes)
        if count >= 0:
            return distinct[:count], codes
        room = min(len(values), room * 16)


def examples(codes: np.ndarray, count: int) -> np.ndarray:
    """A row for each of the codes from `factorize`. They come in order, so the first rows often have them all."""
    rows, head = np.empty(count, np.intp), codes[: 32 * count]
    head = head if head.max(initial=-1) == count - 1 else codes
    rows[head] = np.arange(len(head))
    return rows


def coded(values: np.ndarray) -> Coded | None:
    """A flat column as its distinct values and a code for each row, where that saves work."""
    kind = values.dtype.kind
    if kind in "fM" or (kind in "biu" and values.dtype != np.uint64):
        wide = values if kind == "M" else values.astype(np.float64 if kind == "f" else np.int64, copy=False)
        distinct, codes = factorize(np.ascontiguousarray(wide).view(np.int64))
        found = distinct.view(wide.dtype).astype(values.dtype)
        # As a list, datetimes in nanoseconds would pass for integers.
        return Coded(codes, list(found) if kind == "M" else found.tolist())
    if kind == "O" and len(values) >= FEWEST_TO_CODE:  # by address: readers of files reuse one object for each string
        addresses = np.frombuffer(values.tobytes(), np.intp).astype(np.int64, copy=False)
        if 2 * len(factorize(addresses[:65_536])[0]) < min(len(values), 65_536):
            distinct, codes = factorize(addresses)
            return Coded(codes, values[examples(codes, len(distinct))].tolist())
    if kind == "U" and len(values) > 256:
        characters = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
        hashes = np.empty(len(values), np.int64)
        _hash_rows(characters, hashes)
        distinct, codes = factorize(hashes)
        rows = examples(codes, len(distinct))
        if np.array_equal(characters.take(rows, axis=0).take(codes, axis=0), characters):
            return Coded(codes, values[rows].tolist())
    return None
