"""The metrics of a regression task, and of a summary of one stream of values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from streammetrics._formulas import intervals
from streammetrics._formulas.common import mean_interval, mean_loss
from streammetrics._formulas.metric import Catalogue, Interval, Metric, Snapshot, once
from streammetrics._formulas.outcomes import divide
from streammetrics._formulas.quantiles import Distribution, Estimate
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import Decay
from streammetrics._statistics.moments import Fields


@once
def _fields(s: Snapshot) -> list[Fields]:
    return s.read("base")


def _over_outputs(part: Callable[[Snapshot, int], float], **options: Any) -> Metric:
    def value(s: Snapshot) -> float:
        return sum(part(s, output) for output in range(s.settings.n_outputs)) / s.settings.n_outputs

    return Metric(value, part=part, **options)


def _of_moments(
    formula: Callable[[Fields], float],
    interval: Callable[[Fields, float, float], Interval] | None = None,
    can_decay: bool = True,
) -> Metric:
    """`interval` takes one output's fields, the effective number of rows and the level."""
    metric = _over_outputs(lambda s, output: formula(_fields(s)[output]), can_decay=can_decay)
    if interval is None:
        return metric
    return metric._replace(
        interval=lambda s, level: mean_interval([interval(f, s.totals.effective_rows, level) for f in _fields(s)])
    )


def _mae_interval(f: Fields, size: float, level: float) -> Interval:
    return intervals.of_loss(f.absolute_sum / f.weight, f.square_sum / f.weight, size, level)


def _mse_interval(f: Fields, size: float, level: float) -> Interval:
    return intervals.of_loss(f.square_sum / f.weight, f.fourth_sum / f.weight, size, level)


def _rmse_interval(f: Fields, size: float, level: float) -> Interval:
    low, high = _mse_interval(f, size, level)
    return math.sqrt(low), math.sqrt(high)


def _mean_interval(f: Fields, size: float, level: float) -> Interval:
    return intervals.of_mean(f.error_mean, f.error_spread / f.weight, size, level)


def _r2(s: Snapshot, output: int) -> float:
    f = _fields(s)[output]
    spread = f.truth_spread
    if s.settings.baseline_mean is not None:
        spread += f.weight * s["base"].truth_offset(s.slot, output, s.settings.baseline_mean[output]) ** 2
    return 1 - divide(f.square_sum, spread)


def _adjusted_r2(s: Snapshot, output: int) -> float:
    n = s.totals.effective_rows if isinstance(s.settings.window, Decay) else s.totals.rows
    freedom = n - (s.settings.n_features or 0) - 1
    return 1 - (1 - _r2(s, output)) * (n - 1) / freedom if freedom > 0 else math.nan


def _pearson(f: Fields) -> float:
    value = divide(f.joint_spread, math.sqrt(f.truth_spread) * math.sqrt(f.prediction_spread))
    return math.copysign(1.0, value) if abs(value) > 1 else value


def _wape(s: Snapshot, output: int) -> float:
    return divide(_fields(s)[output].absolute_sum, float(s.read("magnitude")[0, output]))


def _rmsle(s: Snapshot, output: int) -> float:
    return math.sqrt(s.read("msle")[0, output] / s.totals.weight)


def _max_error(f: Fields) -> float:
    return max(abs(f.lowest), abs(f.highest))


def _median_error(s: Snapshot, output: int) -> Estimate:
    return Distribution(s["sketch"].bins(s.slot, output), 0.0, _max_error(_fields(s)[output])).median()


def _median_bounds(s: Snapshot) -> Interval:
    return mean_interval([_median_error(s, output)[1:] for output in range(s.settings.n_outputs)])


_MEAN_ERROR = _of_moments(lambda f: f.error_mean, _mean_interval)
_REGRESSION: Catalogue = {
    "mae": _of_moments(lambda f: f.absolute_sum / f.weight, _mae_interval),
    "mse": _of_moments(lambda f: f.square_sum / f.weight, _mse_interval),
    "rmse": _of_moments(lambda f: math.sqrt(f.square_sum / f.weight), _rmse_interval),
    "r2": _over_outputs(_r2),
    "adjusted_r2": _over_outputs(_adjusted_r2),
    "explained_variance": _of_moments(lambda f: 1 - divide(f.error_spread, f.truth_spread)),
    "bias": _MEAN_ERROR,
    "max_error": _of_moments(_max_error, can_decay=False),
    "pearson": _of_moments(_pearson),
    "mape": mean_loss("mape", opt_in=True),
    "smape": mean_loss("smape", opt_in=True),
    "wape": _over_outputs(_wape, needs="magnitude", opt_in=True),
    "msle": mean_loss("msle", opt_in=True),
    "rmsle": _over_outputs(_rmsle, needs="msle", opt_in=True),
    "median_ae": _over_outputs(
        lambda s, output: _median_error(s, output).value, needs="sketch", bounds=_median_bounds, opt_in=True
    ),
}


def catalogue(settings: Settings) -> Catalogue:
    adjustable = settings.n_features is not None
    return {name: metric for name, metric in _REGRESSION.items() if adjustable or name != "adjusted_r2"}


# A summary's values are kept as errors against a truth of zero.


def _variance(f: Fields) -> float:
    freedom = f.weight - f.squared_weight / f.weight
    return f.error_spread / freedom if freedom > 1e-15 * f.weight else math.nan  # one row gives 0, to rounding


@once
def _distribution(s: Snapshot) -> Distribution:
    return Distribution(s["sketch"].bins(s.slot), _fields(s)[0].lowest, _fields(s)[0].highest)


def _quantile(share: float) -> Metric:
    def estimate(s: Snapshot) -> Estimate:
        return _distribution(s).quantile(share, weighted=len(set(s.totals)) > 1)

    return Metric(lambda s: estimate(s).value, "sketch", bounds=lambda s: estimate(s)[1:])


_SUMMARY: Catalogue = {
    "mean": _MEAN_ERROR,
    "std": _of_moments(lambda f: math.sqrt(_variance(f))),
    "var": _of_moments(_variance),
    "min": _of_moments(lambda f: f.lowest, can_decay=False),
    "max": _of_moments(lambda f: f.highest, can_decay=False),
    "sum": _of_moments(lambda f: f.error_sum),
}


def summary_catalogue(settings: Settings) -> Catalogue:
    return _SUMMARY | {f"p{100 * share:.15g}": _quantile(share) for share in settings.quantiles}
