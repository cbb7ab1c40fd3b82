"""Arrays as the kernels need them, and columns that give their rows a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

#: numpy has no bfloat16. A tensor's bits travel under this dtype until a chunk of it is widened.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
#: The dtypes that kernels read as they are.
NATIVE = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
#: For each of them, the strides of a flat, contiguous array.
FLAT_STRIDES = {dtype: (dtype.itemsize,) for dtype in NATIVE}


def objects(values: Sequence[Any]) -> np.ndarray:
    """A flat array of these objects, even if they are sequences themselves."""
    return np.fromiter(values, object, len(values))


class Coded:
    """A flat column of labels or keys, as positions in `values`. The position -1 is a missing value."""

    __slots__ = ("codes", "shape", "size", "values")
    ndim = 1
    dtype = np.dtype(object)
    strides = None

    def __init__(self, codes: np.ndarray, values: list[Any]) -> None:
        self.codes, self.values, self.shape, self.size = np.ascontiguousarray(codes), values, codes.shape, codes.size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice | np.ndarray) -> Coded:
        return Coded(self.codes[rows], self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return objects([*self.values, None])[self.codes]


class Sparse:
    """A sparse matrix, of which only a chunk of rows is ever dense."""

    ndim = 2
    strides = None

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.shape, self.size, self.dtype = matrix.shape, math.prod(matrix.shape), matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._matrix[rows].toarray()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._matrix.toarray()


def widen(array: Any) -> Any:
    """Numbers in a contiguous array that a kernel can read. Other values pass unchanged."""
    dtype = array.dtype
    if dtype in NATIVE:
        return array if array.flags.c_contiguous else np.ascontiguousarray(array)
    if dtype.kind == "O":
        return array
    if dtype == BFLOAT16:
        return np.left_shift(array.view(np.uint16), 16, dtype=np.uint32, order="C").view(np.float32)
    if dtype.kind in "iu":
        return array.astype(dtype.newbyteorder("="), order="C")
    if dtype.kind == "f" or dtype.name.startswith(("bfloat", "float")):  # the latter are JAX's
        return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64, order="C")
    return array


class Column:
    """An array whose leading axes count as one axis of rows."""

    __slots__ = ("array", "leading")

    def __init__(self, array: Any, leading: int) -> None:
        if leading != 1 and ((array := np.asarray(array)).flags.c_contiguous or leading == 0):
            array, leading = array.reshape(math.prod(array.shape[:leading]), *array.shape[leading:]), 1
        self.array, self.leading = array, leading

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.array.shape[self.leading :]

    def take(self, start: int, stop: int) -> Any:
        """Rows `start` to `stop`. Flattening a strided array copies it, so only these rows are flattened."""
        return widen(_rows(self.array, self.leading, start, stop))


class RepeatedColumn(Column):
    """A flat array in which each value stands for `times` rows."""

    __slots__ = ("_times",)

    def __init__(self, array: Any, times: int) -> None:
        super().__init__(array, 1)
        self._times = times

    def take(self, start: int, stop: int) -> Any:
        return widen(self.array[np.arange(start, stop) // self._times])


def _rows(array: np.ndarray, leading: int, start: int, stop: int) -> np.ndarray:
    if leading == 1:
        return array[start:stop]
    inner = math.prod(array.shape[1:leading])
    first, last = start // inner, (stop - 1) // inner
    if first == last:
        return _rows(array[first], leading - 1, start - first * inner, stop - first * inner)
    head = _rows(array[first], leading - 1, start - first * inner, inner)
    tail = _rows(array[last], leading - 1, 0, stop - last * inner)
    return np.concatenate([head, array[first + 1 : last].reshape(-1, *array.shape[leading:]), tail])
