"""Lists, columns and tensors as arrays, without a copy wherever they allow it.

Each type of container gets its converter once. No library is imported here unless its own data has come.
"""

from __future__ import annotations

import itertools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from streammetrics._errors import InputError
from streammetrics._inputs.arrays import BFLOAT16, Coded, Sparse, objects, widen
from streammetrics._inputs.distinct import FEWEST_TO_CODE, examples, factorize
from streammetrics._inputs.keys import is_missing

_PACKED = {int: "q", float: "d"}


class Converter(NamedTuple):
    numbers: Callable[[Any], Any]
    #: For labels and keys, which must not be rounded, and may keep their dictionary codes.
    keys: Callable[[Any], Any]
    #: Whether it may have names for its columns or dimensions.
    named: bool = False
    #: Whether it has a pandas index.
    indexed: bool = False
    #: Whether it may hold mappings or rows of its own, which take a closer look.
    nested: bool = False


class _Converters(dict[type, Converter]):
    def __missing__(self, kind: type) -> Converter:
        converter = self[kind] = _choose(kind)
        return converter


CONVERTERS = _Converters()


def as_array(value: Any, name: str, keys: bool = False) -> Any:
    """An ndarray, or else a `Sparse` or, if `keys`, a `Coded`."""
    try:
        converter = CONVERTERS[type(value)]
        return converter.keys(value) if keys else converter.numbers(value)
    except (MemoryError, InputError):
        raise
    except Exception as error:  # each container has exceptions of its own
        raise InputError(f"{name} cannot be read as a rectangular array: {error}") from error


def column_names(value: Any) -> Any:
    """Those of a frame, or None for anything else."""
    if not hasattr(type(value), "columns"):
        return None
    return value.column_names if hasattr(type(value), "column_names") else value.columns


def _choose(kind: type) -> Converter:
    def is_a(module: str, name: str) -> bool:
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    if issubclass(kind, list | tuple):
        return Converter(_sequence, _exact(_sequence), nested=True)
    if is_a("torch", "Tensor"):
        tensor = _tensor if kind is sys.modules["torch"].Tensor else _tensor_subclass
        return Converter(tensor, tensor)
    if is_a("numpy.ma", "MaskedArray"):
        return Converter(_masked, _masked)
    if kind in (Coded, Sparse):
        return Converter(np.asarray, lambda value: value)
    if issubclass(kind, ndarray):
        return Converter(np.asarray, np.asarray)
    if is_a("pandas", "Series"):
        return Converter(_series, _series_keys, indexed=True)
    if is_a("pandas", "Index") or is_a("pandas.api.extensions", "ExtensionArray"):
        return Converter(np.asarray, lambda value: _pandas_keys(getattr(value, "array", value)))
    if is_a("polars", "Series"):
        return Converter(_polars, _polars_keys)
    if is_a("pyarrow", "Array") or is_a("pyarrow", "ChunkedArray"):
        return Converter(_arrow, _arrow_keys)
    if hasattr(kind, "tocsr"):
        return Converter(_sparse, _sparse)
    if hasattr(kind, "__dlpack__") and not hasattr(kind, "__array__"):
        return Converter(np.from_dlpack, np.from_dlpack)
    named = issubclass(kind, Mapping) or hasattr(kind, "columns") or hasattr(kind, "dims")
    return Converter(_anything, _exact(_anything), named, is_a("pandas", "DataFrame"))


def _anything(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.ndim == 0 and array.dtype.kind == "O" and hasattr(value, "__iter__") and not hasattr(value, "_name_"):
        raise TypeError(f"it is a {type(value).__name__}. Pass a list, an array, a column or a tensor")
    return array


def _exact(convert: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    """A column of integers with nulls becomes floats, which would round large ones into each other."""

    def exactly(value: Any) -> np.ndarray:
        array = convert(value)
        if array.dtype == np.float64 and np.fmax.reduce(np.abs(array), None, initial=0) >= 2.0**53:
            listers = (getattr(value, name) for name in ("to_list", "to_pylist", "tolist") if hasattr(value, name))
            return np.array(next(listers, lambda: value)(), object)
        return array

    return exactly


def _sequence(values: Sequence[Any]) -> np.ndarray:
    if not values:
        return np.empty(0)
    if code := _PACKED.get(type(values[0])):
        try:  # several times faster than numpy, which first visits every value to find the dtype
            return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
        except (struct.error, OverflowError, TypeError):
            pass
    if isinstance(values[0], str):
        return objects(values)
    if _holds_containers(values):  # numpy would drop their masks, or refuse their gradients
        return np.array([widen(as_array(value, "an item of the list")) for value in values])
    array = np.asarray(values)
    # numpy would turn [1, "1"] into two equal strings.
    return np.array(values, object) if array.dtype.kind in "US" else array


def _holds_containers(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    if any(hasattr(kind, "mask") or hasattr(kind, "requires_grad") for kind in kinds):
        return True
    nested = kinds <= {list, tuple} and values[0] and hasattr(values[0][0], "__len__")
    return bool(nested) and not isinstance(values[0][0], str) and any(map(_holds_containers, filter(None, values)))


def _masked(value: Any) -> np.ndarray:
    return np.where(value.mask, np.array(None), value) if value.mask.any() else np.asarray(value)


def _sparse(value: Any) -> Any:
    return Sparse(value) if value.ndim == 2 else value.toarray()


def _tensor(value: Any) -> np.ndarray:
    if not value.ndim:
        return np.array(value.item())
    try:
        return value.numpy(force=True)
    except TypeError:
        torch = sys.modules["torch"]
        if value.layout is not torch.strided:
            return _tensor(value.to_dense())
        if value.dtype is not torch.bfloat16:
            raise
        return value.view(torch.int16).numpy(force=True).view(BFLOAT16)


def plain_tensor(value: Any) -> Any:
    """The ordinary tensor behind one of torch's wrappers."""
    if hasattr(value, "full_tensor"):
        raise InputError(
            "a DTensor's rows are spread over ranks. Pass its to_local() and pool the accumulators with "
            "all_reduce, or pass its full_tensor()"
        )
    return value.wait() if hasattr(value, "trigger_wait") else value


def _tensor_subclass(value: Any) -> np.ndarray:
    return _tensor(plain_tensor(value))


def _series(value: Any) -> np.ndarray:
    array = value._values  # the public spellings make a read-only view, which costs as much as a small batch
    return array if type(array) is ndarray else np.asarray(array)


def _series_keys(value: Any) -> Any:
    array = value._values
    return array if type(array) is ndarray else _pandas_keys(array)


_listed_categories: dict[int, tuple[Any, list[Any]]] = {}


def _pandas_keys(array: Any) -> Any:
    if type(array).__name__ == "Categorical":
        categories = array.dtype.categories
        # Batches of one frame share their categories. Giving the same list lets a vocabulary remember its codes.
        if (listed := _listed_categories.get(id(categories))) is None:
            if len(_listed_categories) >= 16:
                _listed_categories.clear()
            listed = _listed_categories[id(categories)] = categories, categories.tolist()
        return Coded(array._codes, listed[1])
    if getattr(array.dtype, "storage", None) == "pyarrow":
        return _arrow_keys(array.__arrow_array__())
    return _exact(np.asarray)(array)


def _arrow(value: Any) -> np.ndarray:
    if hasattr(value.type, "index_type") and value.null_count:
        value = value.cast(value.type.value_type)  # Arrow gives numpy a dictionary's nulls as one of its values
    return value.to_numpy(zero_copy_only=False)


def _arrow_keys(value: Any) -> Any:
    if len(value) >= FEWEST_TO_CODE and ("string" in str(value.type) or hasattr(value.type, "index_type")):
        coded = value.dictionary_encode()
        coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
        return Coded(coded.indices.cast("int32").fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
    return _exact(_arrow)(value) if value.null_count else _arrow(value)


def _polars(value: Any) -> np.ndarray:
    return value.to_numpy()


def _polars_keys(value: Any) -> Any:
    kind = type(value.dtype).__name__
    if kind in ("String", "Categorical", "Enum") and len(value) >= FEWEST_TO_CODE:
        if kind != "String":
            categories = value.dtype.categories
            codes = value.to_physical()
            codes = codes.cast(int).fill_null(-1) if value.null_count() else codes
            return Coded(codes.to_numpy(), (categories if kind == "Enum" else categories.to_series()).to_list())
        # Two strings that agree in two 64-bit hashes are the same. Comparing their text takes three times as long.
        distinct, codes = factorize(value.hash(1).to_numpy().view(np.int64))
        rows, second = examples(codes, len(distinct)), value.hash(2).to_numpy()
        if np.array_equal(second[rows].take(codes), second):
            return Coded(codes, value.gather(rows).to_list())
    if kind == "Struct":
        return objects(value.struct.unnest().rows())
    array = value.to_numpy()
    return _exact(_polars)(value) if array.dtype.kind == "f" and kind.startswith(("Int", "UInt")) else array


def as_wide_array(value: Any, name: str, keys: bool = False) -> Any:
    """`as_array` for rows of several values, which a data frame may hold as one column of lists."""
    try:
        array = as_array(value, name)
    except InputError:
        if not isinstance(value, list | tuple):
            raise
        return as_array(_with_whole_rows(value), name)
    if array.ndim == 1 and array.dtype.kind == "O":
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
