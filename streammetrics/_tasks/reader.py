"""What a task must supply: how its batches are shaped, and how they reduce to rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streammetrics._inputs.arrays import Column, as_key_array, as_wide_array
from streammetrics._inputs.batch import Pair
from streammetrics._inputs.screen import Screen
from streammetrics._inputs.vocabulary import Vocabulary
from streammetrics._settings.settings import Settings
from streammetrics._statistics.bundle import Bundle

_REALS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})


class Part(NamedTuple):
    """One chunk of a batch. The predictions may be wide, so the task takes them as it needs them."""

    truth: np.ndarray
    predictions: Column
    screen: Screen
    learned: Vocabulary | None

    def prediction(self) -> np.ndarray:
        return self.predictions.take(self.screen.offset, self.screen.offset + len(self.truth))


def never(value: Any) -> bool:
    return False


def number_between(low: float, high: float) -> Callable[[Any], bool]:
    if math.isinf(high):  # only floats, since an integer may be too large to become one
        return lambda value: isinstance(value, float | np.floating) and value == value

    def check(value: Any) -> bool:
        if type(value) is float:
            return low <= value <= high
        return type(value) in _REALS and low <= float(value) <= high

    return check


class Reader(ABC):
    """Immutable, so that copies of an accumulator and their threads can share one."""

    #: The number of values that a reduced row keeps in its widest column.
    width = 1
    #: Quick tests that `update_one` may buffer a value. False, or a `TypeError` or `OverflowError`,
    #: leaves the decision to the batch path.
    is_truth: Callable[[Any], bool] = staticmethod(never)
    is_prediction: Callable[[Any], bool] = staticmethod(never)
    #: Whether `add_directly` or `add_wide_directly` may succeed.
    direct = direct_wide = False

    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        self.settings, self.needs = settings, needs

    def arrays(self, y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
        convert = as_key_array if self.settings.input == "labels" else as_wide_array
        return as_key_array(y_true, "y_true"), convert(y_pred, "y_pred")

    @abstractmethod
    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        """Convert the arguments and check their shapes."""

    @abstractmethod
    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        """Check the values and give the columns that the statistics read.

        Rows that the screen leaves out may hold anything.
        """

    @abstractmethod
    def example(self) -> tuple[np.ndarray, np.ndarray]:
        """Two valid rows, for compiling kernels."""

    def add_directly(self, truth: np.ndarray, prediction: np.ndarray, bundle: Bundle) -> bool:
        """Add flat, contiguous arrays to the first slot in one kernel, which checks them as it goes.

        False means that nothing was added, and that the general path must look at the values.
        """
        return False

    def add_wide_directly(self, truth: np.ndarray, scores: np.ndarray, bundle: Bundle) -> bool:
        """The same for flat truths and a contiguous float32 or float64 array of scores, of any shape."""
        return False
