"""Classification and regression metrics that update as predictions arrive."""

import importlib as _importlib
import typing as _typing

from streammetrics._errors import FormatError, InputError, MergeError, StreamMetricsError

if _typing.TYPE_CHECKING:
    from streammetrics._jit.threads import set_num_threads
    from streammetrics._results.result import Result
    from streammetrics._serving.shared import Shared
    from streammetrics._settings.windows import Decay, RowWindow, TimeWindow
    from streammetrics._tasks.accumulator import Accumulator
    from streammetrics._tasks.binary import Binary
    from streammetrics._tasks.loading import from_bytes, load
    from streammetrics._tasks.multiclass import Multiclass
    from streammetrics._tasks.multilabel import Multilabel
    from streammetrics._tasks.regression import Regression
    from streammetrics._tasks.summary import Summary

__version__ = "1.0.0"

__all__ = [
    "Accumulator",
    "Binary",
    "Decay",
    "FormatError",
    "InputError",
    "MergeError",
    "Multiclass",
    "Multilabel",
    "Regression",
    "Result",
    "RowWindow",
    "Shared",
    "StreamMetricsError",
    "Summary",
    "TimeWindow",
    "from_bytes",
    "load",
    "set_num_threads",
]

# Names load on first use, so that `streammetrics --help` does not wait for numba.
_HOMES = {
    "Accumulator": "_tasks.accumulator",
    "Binary": "_tasks.binary",
    "Decay": "_settings.windows",
    "Multiclass": "_tasks.multiclass",
    "Multilabel": "_tasks.multilabel",
    "Regression": "_tasks.regression",
    "Result": "_results.result",
    "RowWindow": "_settings.windows",
    "Shared": "_serving.shared",
    "Summary": "_tasks.summary",
    "TimeWindow": "_settings.windows",
    "from_bytes": "_tasks.loading",
    "load": "_tasks.loading",
    "set_num_threads": "_jit.threads",
}

if not _typing.TYPE_CHECKING:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'streammetrics' has no attribute {name!r}")
        value = globals()[name] = getattr(_importlib.import_module(f"streammetrics.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
