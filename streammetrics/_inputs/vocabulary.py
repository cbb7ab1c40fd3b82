"""Numbering labels and group keys, a column at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics._errors import InputError
from streammetrics._jit.kernel import In, Out, kernel

_WIDEST_TABLE = 1 << 20


@kernel
def _own_codes(values: In, count: int, codes: Out) -> bool:
    """For the keys 0 to count - 1, where a value is its own code."""
    if not isinstance(values.dtype.type(0), (np.float32, np.float64)):
        signs = np.int64(0)
        for i in range(values.size):
            codes[i] = values[i]
            signs |= np.int64(values[i]) | (count - 1 - np.int64(values[i]))
        if signs >= 0:
            return True
    unknown = 0
    for i in range(values.size):
        value = values[i]
        code = np.int64(value if (value >= 0) & (value < count) else 0)
        known = code == value
        codes[i] = code if known else -1
        unknown += not known
    return unknown == 0


@kernel
def _table_codes(values: In, lowest: int, table: In, codes: Out) -> bool:
    """For integer keys that lie close together. The table's last entry is -1."""
    last = np.uint64(table.size - 1)
    signs = 0
    for i in range(values.size):
        code = table[min(np.uint64(values[i] - lowest), last)]
        codes[i] = code
        signs |= code
    return signs >= 0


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


def _distinct_strings(values: np.ndarray) -> tuple[list[str], np.ndarray] | None:
    """`factorize` for numpy's fixed-width strings, without an object for each row. None if two hashes collide."""
    characters = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
    hashes = np.empty(len(values), np.int64)
    _hash_rows(characters, hashes)
    distinct, positions = factorize(hashes)
    examples = np.empty(len(distinct), np.intp)
    examples[positions] = np.arange(len(values))
    if not np.array_equal(characters.take(examples, axis=0).take(positions, axis=0), characters):
        return None
    return values[examples].tolist(), positions


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct int64 values in order of appearance, and each row's position among them."""
    codes = np.empty(len(values), np.int32)
    room = min(len(values), 2048)
    while True:
        bits = (4 * room).bit_length()
        distinct = np.empty(room, np.int64)
        count = _number_distinct(values, bits, np.zeros(1 << bits, np.int32), distinct, codes)
        if count >= 0:
            return distinct[:count], codes
        room = min(len(values), room * 16)


class Encoded(NamedTuple):
    """Codes for a column. Keys not met before are numbered on from `known`, and invalid ones are -1."""

    codes: np.ndarray
    new: list[Any]
    known: int
    valid: bool

    def take(self, rows: np.ndarray | slice) -> Encoded:
        """These rows, forgetting the new keys that only other rows had."""
        codes = self.codes[rows]
        if not self.new:
            return self._replace(codes=codes)
        used = np.ones(self.known + len(self.new), bool)
        used[self.known :] = np.bincount(codes, minlength=len(used))[self.known :] > 0
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        new = list(itertools.compress(self.new, used[self.known :].tolist()))
        return self._replace(codes=renumbered[codes], new=new)


class Vocabulary:
    """Keys numbered in order of arrival. `normalise` gives a value's key, or raises `InputError`."""

    def __init__(self, keys: Iterable[Any], normalise: Callable[[Any], Any]) -> None:
        self.keys: list[Any] = []
        self.codes: dict[Any, int] = {}
        self._normalise = normalise
        self._table: tuple[int, np.ndarray] | None = None
        self._rows_without_table = 0
        self.extend(list(keys))

    def __len__(self) -> int:
        return len(self.keys)

    def copy(self) -> Vocabulary:
        return Vocabulary(self.keys, self._normalise)

    def extend(self, new: Sequence[Any]) -> None:
        if new:
            self.codes.update(zip(new, itertools.count(len(self.keys))))
            self.keys.extend(new)
            self._table, self._rows_without_table = None, 0

    def truncate(self, count: int) -> None:
        while len(self.keys) > count:
            del self.codes[self.keys.pop()]
            self._table = None

    def encode(self, values: np.ndarray) -> Encoded:
        """Number a flat column. The vocabulary is unchanged until `extend` is given the new keys."""
        if values.dtype.kind in "bi" or (values.dtype.kind == "u" and values.itemsize < 8):
            return self._encode_integers(values)
        if values.dtype.kind == "f":
            distinct, positions = factorize(values.astype(np.float64, copy=False).view(np.int64))
            encoded = self.encode_list(distinct.view(np.float64).tolist())
            return encoded._replace(codes=encoded.codes[positions])
        if values.dtype.kind == "U" and len(values) > 256 and (found := _distinct_strings(values)):
            encoded = self.encode_list(found[0])
            return encoded._replace(codes=encoded.codes.take(found[1]))
        # As a list, datetimes in nanoseconds would pass for integers.
        return self.encode_list(list(values) if values.dtype.kind in "mM" else values.tolist())

    def _encode_integers(self, values: np.ndarray) -> Encoded:
        wide = values.astype(np.int64, copy=False)
        if self._table is None:
            # Building the table visits every key, so it waits until as many rows have gone without it.
            self._rows_without_table += len(values)
            if self._rows_without_table > len(self):
                self._table = self._build_table()
        if self._table is not None:
            codes = np.empty(len(values), np.int32)
            if _table_codes(wide, *self._table, codes):
                return Encoded(codes, [], len(self), True)
        distinct, positions = factorize(wide)
        encoded = self.encode_list(distinct.astype(values.dtype).tolist(), normal=True)
        return encoded._replace(codes=encoded.codes.take(positions))

    def _build_table(self) -> tuple[int, np.ndarray]:
        """Codes by `key - lowest`, for the integer keys near the lowest. Others are found the long way."""
        integers = {int(key): code for key, code in self.codes.items() if isinstance(key, int)}
        lowest = min(max(min(integers, default=0), -(2**62)), 2**62)
        near = {key - lowest: code for key, code in integers.items() if 0 <= key - lowest < _WIDEST_TABLE}
        table = np.full(max(near, default=-1) + 2, -1, np.int32)
        table[list(near)] = list(near.values())
        return lowest, table

    def encode_list(self, values: list[Any], normal: bool = False) -> Encoded:
        """`encode` for Python values. `normal` says that they are keys already."""
        try:
            codes = np.fromiter(map(self.codes.__getitem__, values), np.int32, len(values))
            return Encoded(codes, [], len(self), True)
        except (KeyError, TypeError):
            pass
        try:
            distinct = dict.fromkeys(values)
        except TypeError:  # an unhashable value becomes one that no rule accepts
            return self.encode_list([value if _hashable(value) else ... for value in values])
        keys = distinct if normal else dict(zip(distinct, map(self._key_or_ellipsis, distinct), strict=True))
        candidates = dict.fromkeys(keys if normal else keys.values())
        valid = candidates.pop(..., True) is True
        new = list(itertools.filterfalse(self.codes.__contains__, candidates))
        numbers = {...: -1, **dict(zip(new, itertools.count(len(self))))}
        rows = values if normal else list(map(keys.__getitem__, values))
        codes = np.fromiter(map(self.codes.get, rows, map(numbers.get, rows)), np.int32, len(rows))
        return Encoded(codes, new, len(self), valid)

    def _key_or_ellipsis(self, value: Any) -> Any:
        try:
            return self._normalise(value)
        except InputError:
            return ...


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def own_codes(values: np.ndarray, count: int, dtype: type) -> tuple[np.ndarray, bool]:
    """Numbers that are their own codes, -1 for the rest, and whether there were none of the rest."""
    codes: np.ndarray = np.empty(len(values), dtype)
    return codes, _own_codes(values, count, codes)
