"""The accumulators: one shared class, and what each task adds to it.

Importing any of them imports all, since a file or a pickle may name any task.
"""

from streammetrics._metrics.users import Derived, RowMean
from streammetrics._results.differences import Difference, compare
from streammetrics._results.result import Result
from streammetrics._tasks.accumulator import Accumulator, from_bytes, load
from streammetrics._tasks.binary import Binary
from streammetrics._tasks.comparison import Comparison
from streammetrics._tasks.drift import Drift
from streammetrics._tasks.forecast import Forecast
from streammetrics._tasks.multiclass import Multiclass
from streammetrics._tasks.multilabel import Multilabel
from streammetrics._tasks.ranking import Ranking
from streammetrics._tasks.regression import Regression
from streammetrics._tasks.summary import Summary

__all__ = [
    "Accumulator",
    "Binary",
    "Comparison",
    "Derived",
    "Difference",
    "Drift",
    "Forecast",
    "Multiclass",
    "Multilabel",
    "Ranking",
    "Regression",
    "Result",
    "RowMean",
    "Summary",
    "compare",
    "from_bytes",
    "load",
]
