"""Lists, columns and tensors as numpy arrays, without a copy wherever they allow it."""

from __future__ import annotations

import itertools
import math
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics._errors import InputError
from streammetrics._inputs.screen import is_missing

#: numpy has no bfloat16. A tensor's bits travel under this dtype until a chunk of it is widened.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
#: The dtypes that kernels read as they are.
NATIVE = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
#: For each of them, the strides of a flat, contiguous array.
FLAT_STRIDES = {dtype: (dtype.itemsize,) for dtype in NATIVE}
_PACKED = {int: "q", float: "d"}


def as_array(value: Any, name: str) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            if value.dtype is torch.bfloat16:
                return value.view(torch.int16).numpy(force=True).view(BFLOAT16)
            return value.numpy(force=True)
        if isinstance(value, list | tuple):
            return _from_sequence(value)
        if isinstance(value, np.ndarray) and hasattr(value, "mask"):
            return np.where(value.mask, np.array(None), value) if value.mask.any() else np.asarray(value)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        if hasattr(getattr(value, "type", None), "index_type") and value.null_count:
            value = value.cast(value.type.value_type)  # Arrow gives numpy a dictionary's nulls as one of its values
        array = np.asarray(value)
    except MemoryError:
        raise
    except Exception as error:  # each container has exceptions of its own
        raise InputError(f"{name} cannot be read as a rectangular array: {error}") from error
    if array.ndim == 0 and array.dtype.kind == "O" and hasattr(value, "__iter__"):
        raise InputError(f"{name} is a {type(value).__name__}: pass a list, an array, a column or a tensor")
    return array


def _from_sequence(values: list[Any] | tuple[Any, ...]) -> np.ndarray:
    if len(values) > 32 and (code := _PACKED.get(type(values[0]))):
        try:  # several times faster than numpy, which first visits every value to find the dtype
            return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
        except (struct.error, OverflowError, TypeError):
            pass
    if values and isinstance(values[0], str):
        return np.fromiter(values, object, len(values))
    if values and hasattr(values[0], "requires_grad"):
        return np.array([widen(as_array(value, "a tensor in the list")) for value in values])
    array = np.asarray(values)
    # numpy would turn [1, "1"] into two equal strings.
    return np.array(values, object) if array.dtype.kind in "US" else array


def as_key_array(value: Any, name: str) -> np.ndarray:
    """`as_array` for labels and group keys, which must not be rounded."""
    array = as_array(value, name)
    if array is not value and array.dtype == np.float64:  # perhaps an integer column with nulls
        largest = max(np.fmax.reduce(array, None, initial=0), -np.fmin.reduce(array, None, initial=0))
        if largest >= 2.0**53:
            listers = (getattr(value, name) for name in ("to_list", "to_pylist", "tolist") if hasattr(value, name))
            return np.array(next(listers, lambda: value)(), object)
    return array


def as_wide_array(value: Any, name: str) -> np.ndarray:
    """`as_array` for rows of several values, which a data frame may hold as one column of lists."""
    try:
        array = as_array(value, name)
    except InputError:
        if not isinstance(value, list | tuple):
            raise
        return as_array(_with_whole_rows(value), name)
    if array.dtype.kind == "O" and array.ndim == 1:
        rows = array.tolist()
        if (whole := _with_whole_rows(rows)) is not rows:
            return as_array(whole, name)
    return array


def _with_whole_rows(rows: Sequence[Any]) -> Sequence[Any]:
    """If these are rows of several values, a copy in which the missing ones are as long as the others."""
    model = next(itertools.filterfalse(is_missing, rows), None)
    if isinstance(model, list | tuple) or getattr(model, "ndim", 0) > 0:
        blank = [None] * len(model)  # type: ignore[arg-type]
        return [blank if is_missing(row) else row for row in rows]
    return rows


def widened_if_missing(array: np.ndarray, width: int) -> np.ndarray:
    """Where every row is missing, nothing showed how wide they are. This gives them a last axis."""
    if array.ndim <= 1 and array.dtype.kind in "fO" and all(map(is_missing, array.flat)):
        return np.broadcast_to(math.nan, (*array.shape, width))
    return array


def widen(array: np.ndarray) -> np.ndarray:
    """Numbers in a contiguous array that a kernel can read. Other values pass unchanged."""
    dtype = array.dtype
    if dtype in NATIVE:
        return array if array.flags.c_contiguous else np.ascontiguousarray(array)
    if dtype == BFLOAT16:
        return np.left_shift(array.view(np.uint16), 16, dtype=np.uint32, order="C").view(np.float32)
    if dtype.kind in "iu":
        return array.astype(dtype.newbyteorder("="), order="C")
    if dtype.kind == "f" or dtype.name.startswith(("bfloat", "float")):  # the latter are JAX's
        return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64, order="C")
    return array


class Column:
    """An array whose leading axes count as one axis of rows."""

    __slots__ = ("_array", "_leading")

    def __init__(self, array: np.ndarray, leading: int) -> None:
        if leading != 1 and (array.flags.c_contiguous or leading == 0):
            array, leading = array.reshape(math.prod(array.shape[:leading]), *array.shape[leading:]), 1
        self._array, self._leading = array, leading

    def take(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop`. Flattening a strided array copies it, so only these rows are flattened."""
        return widen(_rows(self._array, self._leading, start, stop))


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
