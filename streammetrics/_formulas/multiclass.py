"""The metrics of a multiclass task."""

from __future__ import annotations

import math

import numpy as np

from streammetrics._formulas import ranking
from streammetrics._formulas.common import (
    ECE,
    class_averages,
    mean_loss,
    proportion,
    ranking_average,
    transformed,
)
from streammetrics._formulas.metric import Catalogue, Metric, Snapshot, once
from streammetrics._formulas.outcomes import RATIOS, Outcomes, cohen_kappa, divide, mcc
from streammetrics._settings.settings import Settings


@once
def outcomes(s: Snapshot) -> Outcomes:
    """Each class against the rest."""
    tp, fn, fp = s["base"].per_class(s["base"].tallies(s.slot).weights).T
    support = tp + fn
    # Adding up the other classes, rather than taking this one from the total, cannot cancel.
    others = np.zeros_like(support)
    others[1:] += support[:-1].cumsum()
    others[:-1] += support[:0:-1].cumsum()[::-1]
    return Outcomes(np.maximum(others - fp, 0), fp, fn, tp)


@once
def seen_outcomes(s: Snapshot) -> Outcomes:
    """The classes that some row has or predicts, as floats, whose products cannot wrap around."""
    o, tallies = outcomes(s), s["base"].tallies(s.slot)
    seen = o.tp + o.fn + o.fp > 0 if tallies.weights is tallies.rows else s["base"].per_class(tallies.rows).any(axis=1)
    return o.map(lambda counts: counts[seen].astype(np.float64))


def _accuracy(s: Snapshot) -> float:
    o = outcomes(s)
    return float(o.tp.sum() / (o.tp.sum() + o.fn.sum()))


def _balanced_accuracy(s: Snapshot) -> float:
    return float(np.nanmean(divide(*RATIOS["recall"](outcomes(s)))))


def _baseline_accuracy(s: Snapshot) -> float:
    support = outcomes(s).tp + outcomes(s).fn
    return float(support.max() / support.sum())


def _top_k(position: int) -> Metric:
    def value(s: Snapshot) -> float:
        within = s["top_k"].tallies(s.slot).weights.cumsum()
        return float(within[position] / within[-1])

    return proportion(value, "top_k")


_ACCURACY = proportion(_accuracy)
_OF_LABELS: Catalogue = {
    "accuracy": _ACCURACY,
    "balanced_accuracy": Metric(_balanced_accuracy),
    "baseline_accuracy": proportion(_baseline_accuracy),
    "mcc": Metric(lambda s: mcc(seen_outcomes(s), np.sum)),
    "cohen_kappa": Metric(lambda s: cohen_kappa(seen_outcomes(s), np.sum)),
    **class_averages(seen_outcomes),
    # Every miss is one false positive and one false negative, so these equal accuracy and share its interval.
    **dict.fromkeys(("precision_micro", "recall_micro", "f1_micro"), _ACCURACY),
}
_OF_PROBABILITIES: Catalogue = {
    "log_loss": mean_loss("log_loss"),
    "perplexity": transformed(mean_loss("log_loss"), lambda loss: math.inf if loss > 709.78 else math.exp(loss)),
    "ece": ECE,
    "brier": mean_loss("brier", opt_in=True),
}
_OF_SCORES: Catalogue = {
    "roc_auc_macro": ranking_average(ranking.roc_auc, ranking.roc_auc_bounds, lambda r: r.positives > 0),
    "roc_auc_weighted": ranking_average(ranking.roc_auc, ranking.roc_auc_bounds, lambda r: r.positives),
    "average_precision_macro": ranking_average(
        ranking.average_precision, ranking.average_precision_bounds, lambda r: r.positives > 0
    ),
}


def catalogue(settings: Settings) -> Catalogue:
    return {
        **_OF_LABELS,
        **{f"top_{k}_accuracy": _top_k(position) for position, k in enumerate(settings.top_k)},
        **(_OF_PROBABILITIES if settings.probabilistic else {}),
        **(_OF_SCORES if settings.input != "labels" else {}),
    }
