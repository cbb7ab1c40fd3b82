"""The exceptions that the library raises, and its warnings."""

import sys
import warnings
from typing import Any


class StreamMetricsError(Exception):
    """Base class of every error that streammetrics raises."""

    __module__ = "streammetrics"


class InputError(StreamMetricsError, ValueError):
    """A batch, setting or request cannot be used. Nothing was changed.

    When one value of a batch is at fault, `argument`, `row` and `value` say which.
    Rows are counted from 0, after leading axes are flattened.
    """

    __module__ = "streammetrics"

    argument: str | None = None
    row: int | None = None
    value: Any = None


class MergeError(StreamMetricsError, ValueError):
    """Two accumulators cannot be combined. The message names the setting that differs."""

    __module__ = "streammetrics"


class FormatError(StreamMetricsError, ValueError):
    """Stored data is damaged, comes from another program, or needs a newer release."""

    __module__ = "streammetrics"


class StreamMetricsWarning(UserWarning):
    """The input was taken, but a result may not mean what was intended. Each comes once for an accumulator."""

    __module__ = "streammetrics"


class Doubts:
    """The causes that one accumulator has warned of."""

    def __init__(self) -> None:
        self.causes: set[str] = set()
        self._last = ""
        #: The truth's column names in the first batch that had any, to hold later batches against.
        self.first_columns: list[str] = []

    def warn(self, cause: str, message: str) -> None:
        if cause not in self.causes:
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_CALLER):
                frame, level = frame.f_back, level + 1
            self._last = cause
            warnings.warn(message, StreamMetricsWarning, level)
            self.accept_last()  # not before: where warnings are errors, every such batch must be refused

    def accept_last(self) -> None:
        self.causes.add(self._last)


_NOT_THE_CALLER = ("streammetrics.", "collections.abc")


def brief(value: object) -> str:
    """A value as it appears in a message: its repr, cut to a readable length."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def bad_row(argument: str, row: int, value: Any, problem: str) -> InputError:
    """The error for one value of a batch. `problem` says what is wrong and what to change."""
    error = InputError(f"{argument} has {brief(value)} at row {row}: {problem}")
    error.argument, error.row, error.value = argument, row, value
    return error
