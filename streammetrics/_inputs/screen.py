"""Deciding which rows of a chunk count, and naming the first one that is wrong."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from streammetrics._errors import InputError, bad_row
from streammetrics._inputs.keys import is_missing


class Screen:
    """The rows of one chunk that are left out, as ignored or as missing."""

    __slots__ = ("_omit", "keep", "offset", "skipped")

    def __init__(self, offset: int, omit: bool) -> None:
        self.offset = offset
        self._omit = omit
        self.keep: np.ndarray | None = None
        self.skipped = 0

    def ignore(self, rows: np.ndarray) -> None:
        """Leave out the rows that have a True."""
        if rows.any():
            rows = np.asarray(rows.any(axis=1)) if rows.ndim == 2 else rows
            self.keep = ~rows if self.keep is None else self.keep & ~rows

    def kept(self, values: Any) -> Any:
        return values if self.keep is None else values[self.keep]

    def reject(self, name: str, values: Any, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first of the `wrong` values, unless its row is left out or may be omitted."""
        wrong = wrong.reshape(len(wrong), -1)
        if self.keep is not None:
            wrong = wrong & self.keep[:, None]
        if not wrong.any():
            return
        values = np.asarray(values).reshape(len(values), -1)
        if self._omit:
            rows = np.asarray(missing_among(values, wrong).any(axis=1))
            self.skipped += int(rows.sum())
            self.ignore(rows)
            wrong = wrong & ~rows[:, None]
        if wrong.any():
            raise self._error(name, values, int(wrong.argmax()), problem)

    def _error(self, name: str, values: np.ndarray, position: int, problem: str) -> InputError:
        width = values.size // len(values)
        value = values.item(position)
        if is_missing(value):
            problem = 'it is missing. Remove the row, or pass nan_policy="omit" to skip such rows'
        if width > 1:
            problem = f"in column {position % width}, {problem}"
        return bad_row(name, self.offset + position // width, value, problem)

    def floats(self, name: str, values: np.ndarray) -> np.ndarray:
        """The values as float64, with NaN for missing ones."""
        if values.dtype.kind in "biuf":
            return values.astype(np.float64, copy=False)
        result = np.empty(values.size)
        for position, value in enumerate(values.ravel().tolist() if values.dtype.kind == "O" else values.flat):
            if is_missing(value):
                result[position] = math.nan
            elif _is_real(value):
                result[position] = value
            else:
                raise self._error(name, values, position, "it is not a real number that fits a float")
        return result.reshape(values.shape)


def missing_among(values: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which values are missing, looking only at the suspects."""
    missing, chosen = np.zeros_like(suspects), values[suspects]
    missing[suspects] = np.isnan(chosen) if chosen.dtype.kind == "f" else list(map(is_missing, chosen.tolist()))
    return missing


def _is_real(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() < 1024
    if isinstance(value, np.timedelta64):
        return False
    return isinstance(value, numbers.Real | np.bool_) or type(value).__name__ == "Decimal"
