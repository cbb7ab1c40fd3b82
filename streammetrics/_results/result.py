"""An immutable snapshot of metrics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streammetrics._errors import InputError
from streammetrics._formulas.catalogue import ALIASES, choose, needs, why_absent
from streammetrics._formulas.metric import Catalogue, Metric, Snapshot
from streammetrics._inputs.keys import Label
from streammetrics._results import classes, curves
from streammetrics._results.tables import Table, Tabular
from streammetrics._settings.checks import real
from streammetrics._settings.settings import Settings, arguments_from_json
from streammetrics._statistics.bundle import make_bundle
from streammetrics._statistics.statistic import Moves
from streammetrics._storage import container

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGEST_PRINTED_MATRIX = 12


class _NoSuchCountError(InputError, AttributeError):
    """As an `AttributeError`, it lets `hasattr` and debuggers look at any result."""


class Result(Tabular, Mapping[str, float]):
    """The metrics at one moment, by name. Each is worked out when first asked for.

    `dict(result)` suits any logger, and `print(result)` gives a table. An undefined value is NaN.
    Results come from `compute` and `evaluate`; they are not made directly.
    """

    __module__ = "streammetrics"
    __slots__ = ("_late", "_metrics", "_skipped", "_snapshot")

    def __init__(self, snapshot: Snapshot, metrics: Catalogue, skipped: int = 0, late: int = 0) -> None:
        self._snapshot, self._metrics, self._skipped, self._late = snapshot, metrics, skipped, late

    def __getitem__(self, key: str) -> float:
        snapshot, metric = self._snapshot, self._metric(key)
        if key not in snapshot.memo:
            value = float(metric.value(snapshot)) if snapshot.totals.weight > 0 else math.nan
            snapshot.memo[key] = math.nan if value != value else value  # one NaN object, so equal results are ==
        return snapshot.memo[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and ALIASES.get(key, key) in self._metrics

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)

    def _metric(self, key: str) -> Metric:
        name = ALIASES.get(key, key)
        if name not in self._metrics:
            raise KeyError(why_absent(self._snapshot.settings, name))
        return self._metrics[name]

    @property
    def count(self) -> int:
        """The number of rows behind the metrics."""
        return self._snapshot.totals.rows

    @property
    def weight(self) -> float:
        """Their total weight, after any decay."""
        return self._snapshot.totals.weight

    @property
    def skipped(self) -> int:
        """Rows dropped for a missing value since the last reset. It is not split by group or pane."""
        return self._skipped

    @property
    def late(self) -> int:
        """Rows that were already outside the window on arrival, counted as `skipped` is."""
        return self._late

    @property
    def labels(self) -> tuple[Label, ...]:
        """The classes, in the order of the confusion matrix and of per-class arrays."""
        return tuple(self._snapshot.labels)

    @property
    def threshold(self) -> float | None:
        """The score from which a row counts as positive, where there is one."""
        return self._snapshot.settings.threshold

    def _outcome(self, name: str) -> Any:
        try:
            value = getattr(classes.outcomes(self._snapshot, name), name)
        except InputError as error:
            raise _NoSuchCountError(*error.args) from None
        return value.copy() if isinstance(value, np.ndarray) else value

    @property
    def tp(self) -> Any:
        """True positives: a number, or an array with one for each class. Integers unless weighted."""
        return self._outcome("tp")

    @property
    def fp(self) -> Any:
        """False positives, as `tp`."""
        return self._outcome("fp")

    @property
    def fn(self) -> Any:
        """False negatives, as `tp`."""
        return self._outcome("fn")

    @property
    def tn(self) -> Any:
        """True negatives, as `tp`."""
        return self._outcome("tn")

    def confusion_matrix(
        self, rows: Literal["actual", "predicted"] = "actual", normalize: str | None = None
    ) -> np.ndarray:
        """Counts with the actual class down and the predicted one across, or the reverse.

        `normalize` is "true", "pred" or "all", as in scikit-learn. A multilabel result has one
        2 by 2 matrix for each label.
        """
        return classes.confusion_matrix(self._snapshot, rows, normalize)

    def per_class(self) -> Mapping[Label, Mapping[str, float]]:
        """Precision, recall, specificity, F1, Jaccard and support, and ranking metrics where they are kept."""
        return classes.per_class(self._snapshot)

    def per_output(self) -> Mapping[int, Mapping[str, float]]:
        """A regression's metrics for each output, by its position."""
        s = self._snapshot
        if s.settings.task != "regression":
            raise InputError(f"per_output() is for regression, and this is a {s.settings.task} result")
        parts = {name: metric.part for name, metric in self._metrics.items() if metric.part}
        return {
            output: {name: part(s, output) if s.totals.weight > 0 else math.nan for name, part in parts.items()}
            for output in range(s.settings.n_outputs)
        }

    def fbeta(self, beta: float, *, average: Literal["macro", "micro", "weighted"] = "macro") -> float:
        """The F-score with recall `beta` times as important as precision. A binary result is not averaged."""
        return classes.f_score(self._snapshot, beta, average)

    def roc_curve(self, *, label: Label | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`(fpr, tpr, thresholds)`. With several classes, `label` picks the one set against the rest."""
        return curves.roc(curves.ranked(self._snapshot, "roc_curve()", label))

    def pr_curve(self, *, label: Label | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`(precision, recall, thresholds)`, with `label` as in `roc_curve`."""
        return curves.precision_recall(curves.ranked(self._snapshot, "pr_curve()", label))

    def calibration_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """`(observed share, mean probability)` for those of 15 equal bins that have rows."""
        return curves.calibration(self._snapshot)

    def best_threshold(self, metric: str = "f1") -> float:
        """The bin edge at which a binary metric is highest; of equally good ones, the highest edge."""
        return curves.best_threshold(self._snapshot, metric)

    def at_threshold(self, threshold: float) -> Result:
        """The result at another threshold. One that would cut a bin moves down to its edge: see `.threshold`."""
        snapshot = curves.at_threshold(self._snapshot, threshold)
        return Result(snapshot, choose(snapshot.settings, snapshot.settings.metrics), self._skipped, self._late)

    def _known(self, metric: str) -> Metric:
        if metric not in self:
            raise InputError(why_absent(self._snapshot.settings, metric))
        return self._metric(metric)

    def bounds(self, metric: str) -> tuple[float, float]:
        """Where the value for these very rows must lie. The two are equal when it is exact."""
        bounds = self._known(metric).bounds
        if bounds is None or math.isnan(self[metric]):
            return self[metric], self[metric]
        low, high = bounds(self._snapshot)
        return float(low), float(high)

    def confidence_interval(self, metric: str, level: float = 0.95) -> tuple[float, float]:
        """The sampling error, taking rows to be independent. A metric without a method is an `InputError`."""
        interval = self._known(metric).interval
        if interval is None:
            others = ", ".join(name for name, other in self._metrics.items() if other.interval) or "none"
            raise InputError(f"{metric!r} has no confidence interval. Of this result's metrics, these do: {others}")
        if not 0 < real(level, "level", 0, 1) < 1:
            raise InputError("level must lie strictly between 0 and 1, as in 0.95")
        low, high = interval(self._snapshot, float(level)) if self.weight > 0 else (math.nan, math.nan)
        return float(low), float(high)

    def plot(self, kind: Literal["confusion_matrix", "roc", "pr", "calibration"], ax: Axes | None = None) -> Axes:
        """Draw on `ax`, or in a new figure, and return the axes. Needs the `plot` extra."""
        from streammetrics._results import plots

        return plots.draw(self._snapshot, kind, ax)

    def _tables(self) -> list[Table]:
        s = self._snapshot
        notes = {"rows": self.count, "skipped": self._skipped, "late": self._late}
        note = ", ".join(f"{count:,} {name}" for name, count in notes.items() if count or name == "rows")
        tables = [Table(("metric", "value"), list(self.items()), note)]
        square = s.settings.task in ("binary", "multiclass") and s.settings.decides
        if square and 0 < len(s.labels) <= _LARGEST_PRINTED_MATRIX:
            rows = [(label, *row) for label, row in zip(s.labels, self.confusion_matrix().tolist(), strict=True)]
            tables.append(Table(("actual \\ predicted", *s.labels), rows))
        return tables

    # A pickle holds the stored format and no internal class, so that it opens in later releases.

    def __getstate__(self) -> bytes:
        s = self._snapshot
        header = {"kind": "result", "settings": s.settings.to_json(), "skipped": self._skipped, "late": self._late}
        learned = {"learned_labels": list(s.labels)} if s.settings.learns_labels else {}
        return container.pack(header | learned, s.bundle.gather(Moves(np.array([s.slot]), np.array([0])), 1).dump())

    def __setstate__(self, data: bytes) -> None:
        header, arrays = container.unpack(data)
        settings = Settings(**arguments_from_json(header["settings"]))
        labels = header.get("learned_labels", settings.classes)
        self._metrics, self._skipped, self._late = choose(settings, settings.metrics), header["skipped"], header["late"]
        bundle = make_bundle(settings, needs(self._metrics), len(labels)).restored(arrays, 1)
        self._snapshot = Snapshot(settings, labels, bundle, 0)
