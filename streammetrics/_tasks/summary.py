"""One stream of values, such as a loss or a latency."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics._inputs.arrays import as_array
from streammetrics._inputs.batch import Pair, pair_up
from streammetrics._inputs.screen import LARGEST, NOT_FINITE
from streammetrics._results.result import Result
from streammetrics._settings.checks import real, several
from streammetrics._settings.settings import NanPolicy, Settings
from streammetrics._settings.windows import Window
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.moments import add_if_ordinary
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.reader import Part, Reader, number_between


class _SummaryReader(Reader):
    """The values stand in for both truth and prediction."""

    def __init__(self, settings: Settings, needs: frozenset[str]) -> None:
        super().__init__(settings, needs)
        self.is_truth = self.is_prediction = number_between(-LARGEST, LARGEST)
        self.direct = not needs and settings.window is None

    def add_directly(self, truth: np.ndarray, prediction: np.ndarray, bundle: Bundle) -> bool:
        moments = bundle.members["base"]
        return add_if_ordinary(prediction, None, moments.rows, moments.moments)

    def arrays(self, y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
        values = as_array(y_true, "values")
        return values, values

    def pair(self, y_true: Any, y_pred: Any) -> Pair:
        return pair_up(*self.arrays(y_true, y_pred))

    def reduce(self, part: Part) -> dict[str, np.ndarray]:
        return {"value": part.screen.within("values", part.truth, -LARGEST, LARGEST, NOT_FINITE)}

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(2.0), np.arange(2.0)


class Summary(Accumulator):
    """The mean, spread, extremes and sum of one stream of values.

    `quantiles` are fractions: 0.5 and 0.999 add the keys `p50` and `p99.9`. The other keywords are
    described under `Accumulator`.
    """

    __module__ = "streammetrics"
    _reader_type = _SummaryReader

    def __init__(
        self,
        *,
        quantiles: float | Iterable[float] = (),
        metrics: str | Iterable[str] | None = None,
        nan_policy: NanPolicy = "raise",
        window: Window | None = None,
        max_groups: int = 10_000,
        max_bins: int = 8192,
    ) -> None:
        if getattr(quantiles, "dtype", None) == np.float32:  # 0.9 must not become 0.899999976
            quantiles = np.asarray(quantiles).astype(str).astype(float)
        shares = {real(share, "a quantile, as a fraction,", 0, 1) for share in several(quantiles)}
        settings = Settings(
            "summary", quantiles=tuple(sorted(shares)),
            nan_policy=nan_policy, window=window, max_groups=max_groups, max_bins=max_bins,
        )  # fmt: skip
        self._configure(settings, metrics)

    def update(  # type: ignore[override]
        self, values: Any, *, sample_weight: Any = None, group: Any = None, time: Any = None
    ) -> None:
        """Add a batch of values of any shape. The keywords are those of `Accumulator.update`."""
        super().update(values, values, sample_weight=sample_weight, group=group, time=time)

    def update_one(  # type: ignore[override]
        self, value: Any, *, sample_weight: Any = None, group: Any = None, time: Any = None
    ) -> None:
        """Add one value. It is checked now, and every later read includes it."""
        super().update_one(value, value, sample_weight=sample_weight, group=group, time=time)

    def evaluate(self, values: Any, *, sample_weight: Any = None) -> Result:  # type: ignore[override]
        """The summary of these values alone. The accumulator is unchanged."""
        return super().evaluate(values, values, sample_weight=sample_weight)
