"""Deciding which rows of a chunk count, and naming the first one that is wrong."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from streammetrics._errors import InputError, bad_row
from streammetrics._jit.kernel import In, kernel

#: The largest regression value or weight. Weighted squares of such values still fit a float64.
LARGEST = 1e100
NOT_FINITE = "values must be finite and within ±1e100"
NOT_A_PROBABILITY = 'probabilities lie between 0 and 1. For other scores, pass input="logits" or "scores"'


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


@kernel
def _all_within(values: In, low: float, high: float) -> bool:
    inside = 0
    for i in range(values.size):
        inside += (values[i] >= low) & (values[i] <= high)
    return inside == values.size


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

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values if self.keep is None else values[self.keep]

    def reject(self, name: str, values: np.ndarray, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first of the `wrong` values, unless its row is left out or may be omitted."""
        wrong, values = wrong.reshape(len(wrong), -1), values.reshape(len(values), -1)
        if self.keep is not None:
            wrong = wrong & self.keep[:, None]
        if self._omit:
            missing = np.zeros_like(wrong)
            suspects = values[wrong]
            floats = suspects.dtype.kind == "f"
            missing[wrong] = np.isnan(suspects) if floats else list(map(is_missing, suspects.tolist()))
            rows = np.asarray(missing.any(axis=1))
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

    def within(self, name: str, values: np.ndarray, low: float, high: float, problem: str) -> np.ndarray:
        """The values as float64. In the rows that are kept, all lie between `low` and `high`."""
        result = self.floats(name, values)
        if not _all_within(result.reshape(-1), low, high):
            wrong = ~((result >= low) & (result <= high))
            self.reject(name, values, wrong, problem)
            return np.where(wrong, 0.0, result)  # so that arithmetic on the dropped rows is harmless
        return result

    def scores(self, values: np.ndarray, kind: str) -> np.ndarray:
        return self.within("y_pred", values, *score_range(kind), NOT_A_PROBABILITY)


def score_range(kind: str) -> tuple[float, float]:
    return (0.0, 1.0) if kind == "probabilities" else (-math.inf, math.inf)


def _is_real(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() < 1024
    if isinstance(value, np.timedelta64):
        return False
    return isinstance(value, numbers.Real | np.bool_) or type(value).__name__ == "Decimal"
