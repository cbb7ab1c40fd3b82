"""The metrics of a binary task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics._formulas import ranking
from streammetrics._formulas.common import ECE, class_ranking, mean_loss, proportion
from streammetrics._formulas.metric import Catalogue, Interval, Metric, Snapshot, once
from streammetrics._formulas.outcomes import RATIOS, Outcomes, cohen_kappa, divide, mcc, ratio_interval
from streammetrics._settings.settings import Settings


@once
def outcomes(s: Snapshot) -> Outcomes:
    return Outcomes(*s["base"].tallies(s.slot).weights.tolist())


def squares(s: Snapshot) -> Outcomes:
    return Outcomes._make(s["base"].tallies(s.slot).squares.tolist())


@once
def ranked(s: Snapshot) -> ranking.Ranking:
    return class_ranking(s, 0)


def balanced_accuracy(o: Outcomes) -> Any:
    """The mean recall of the classes that occur."""
    recall, specificity = divide(*RATIOS["recall"](o)), divide(*RATIOS["specificity"](o))
    return (np.fmin(recall, specificity) + np.fmax(recall, specificity)) / 2  # both pass over a NaN


#: The metrics that are not a single ratio.
AGREEMENTS: dict[str, Callable[[Outcomes], Any]] = {
    "balanced_accuracy": balanced_accuracy,
    "mcc": mcc,
    "cohen_kappa": cohen_kappa,
}


def _ratio(name: str) -> Metric:
    return Metric(
        lambda s: divide(*RATIOS[name](outcomes(s)), s.settings.zero_division),
        interval=lambda s, level: ratio_interval(name, outcomes(s), squares(s), level),
    )


def _agreement(name: str) -> Metric:
    return Metric(lambda s: AGREEMENTS[name](outcomes(s)))


def _baseline_accuracy(s: Snapshot) -> float:
    o = outcomes(s)
    return max(o.tp + o.fn, o.tn + o.fp) / ((o.tp + o.fn) + (o.tn + o.fp))


def _delong(s: Snapshot, level: float) -> Interval:
    o, squared = outcomes(s), squares(s)
    negatives = divide((o.tn + o.fp) ** 2, squared.tn + squared.fp)
    positives = divide((o.tp + o.fn) ** 2, squared.tp + squared.fn)
    low, high = ranking.delong(ranked(s), negatives, positives, level)
    least, most = ranking.roc_auc_bounds(ranked(s))  # a blurred sketch must not pass for a sure one
    return min(low, least), max(high, most)


def _ranking(value: Callable[[ranking.Ranking], float], bounds: Callable[[ranking.Ranking], Interval]) -> Metric:
    return Metric(lambda s: value(ranked(s)), "sketch", bounds=lambda s: bounds(ranked(s)))


AT_THRESHOLD: Catalogue = {
    "accuracy": _ratio("accuracy"),
    "balanced_accuracy": _agreement("balanced_accuracy"),
    "baseline_accuracy": proportion(_baseline_accuracy),
    **{name: _ratio(name) for name in RATIOS},
    **{name: _agreement(name) for name in AGREEMENTS},
}
_OF_SCORES: Catalogue = {
    "roc_auc": _ranking(ranking.roc_auc, ranking.roc_auc_bounds)._replace(interval=_delong),
    "average_precision": _ranking(ranking.average_precision, ranking.average_precision_bounds),
    "ks": _ranking(ranking.ks, ranking.ks_bounds),
}
_OF_PROBABILITIES: Catalogue = {"log_loss": mean_loss("log_loss"), "brier": mean_loss("brier"), "ece": ECE}


def catalogue(settings: Settings) -> Catalogue:
    return {
        **(AT_THRESHOLD if settings.decides else {}),
        **(_OF_SCORES if settings.input != "labels" else {}),
        **(_OF_PROBABILITIES if settings.probabilistic else {}),
    }
