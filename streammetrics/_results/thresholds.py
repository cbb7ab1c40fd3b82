"""Curves and thresholds, read from the score sketch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from streammetrics._declarations.catalogue import ALIASES
from streammetrics._declarations.metric import Snapshot
from streammetrics._errors import InputError, brief
from streammetrics._formulas.curves import Curve
from streammetrics._formulas.outcomes import AGREEMENTS, RATIOS, divide
from streammetrics._settings.checks import one_of, real, threshold_for
from streammetrics._statistics.bins import Bins
from streammetrics._statistics.counts import BinaryCounts
from streammetrics._statistics.replicated import BESIDE

_TO_MAXIMISE = ("f1", "accuracy", "precision", "recall", "specificity", "npv", "jaccard", *AGREEMENTS)


def has_one_curve(s: Snapshot) -> bool:
    return s.task.classes is not None and s.task.classes.positive_only


def curve_of(s: Snapshot, what: str, label: Any = None) -> Curve:
    if s.task.classes is None or "sketch" not in s:
        metric = "roc_auc" if has_one_curve(s) else "roc_auc_macro"
        raise InputError(f"{what} needs a classifier's scores as input, and a ranking metric such as {metric!r}")
    if has_one_curve(s):
        if label is not None and label != s.labels[1]:
            raise InputError(f"a binary {what} is for the positive label, {brief(s.labels[1])}")
        return Curve(s["sketch"].bins(s.slot))
    if label is None or label not in s.labels:
        raise InputError(f"{what} is for one class against the rest: pass label=, one of {brief(s.labels)}")
    return Curve(s["sketch"].bins(s.slot, s.labels.index(label)))


def roc(r: Curve) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return *r.rates(), np.append(math.inf, r.thresholds())


def precision_recall(r: Curve) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Without positives scikit-learn takes recall to be 1.
    precision, recall = divide(*RATIOS["precision"](r.outcomes())), divide(*RATIOS["recall"](r.outcomes()), 1.0)
    return np.append(precision[::-1], 1.0), np.append(recall[::-1], 0.0), r.thresholds()[::-1]


def calibration(s: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    if "calibration" not in s:
        raise InputError("calibration_curve() needs probabilities or logits as input, and the metric 'ece'")
    weight, confidence, outcome = s.read("calibration")
    used = weight > 0
    return outcome[used] / weight[used], confidence[used] / weight[used]


def _only_curve(s: Snapshot, what: str) -> Curve:
    if not has_one_curve(s):
        raise InputError(f"{what} is for binary results")
    return curve_of(s, what)


def best_threshold(s: Snapshot, metric: str) -> float:
    r = _only_curve(s, "best_threshold()")
    name = one_of(ALIASES.get(metric, metric), "metric", _TO_MAXIMISE)
    values = divide(*RATIOS[name](r.outcomes())) if name in RATIOS else AGREEMENTS[name](r.outcomes())
    return math.nan if np.isnan(values).all() else float(r.thresholds()[np.nanargmax(values)])


def at_threshold(s: Snapshot, threshold: float) -> Snapshot:
    """The snapshot that the same rows would have given at this threshold, or at the bin edge below it."""
    bins = _only_curve(s, "at_threshold()").bins
    checked = real(threshold, "threshold")
    if math.isfinite(checked):  # a ROC curve's thresholds start at infinity, whatever the input
        threshold_for(s.settings.input, checked)
    if checked == s.settings.threshold:
        return s
    edge, bundle = bins.split(checked)[1], s.alone()
    if parts := s.settings.replicates:  # from their coarser sketches, which is near enough for a variance
        for part in range(parts):
            _recount(bundle.members["base"].inner, part, bundle.members["sketch" + BESIDE].inner.bins(part), edge)
    bundle = bundle.whole()
    _recount(bundle.members["base"], 0, bins, checked)
    settings, metrics = s.settings.replace(threshold=edge), list(s.task.asked.values())
    task = s.task.with_settings(settings, metrics)
    if all(metric.needs for metric in task.metrics.values()):  # none of them would show the threshold
        of_counts = [name for name, metric in task.catalogue().items() if not (metric.needs or metric.opt_in)]
        task = s.task.with_settings(settings, [*of_counts, *metrics])
    return Snapshot(task, s.labels, bundle, 0)


def _recount(counts: BinaryCounts, slot: int, bins: Bins, threshold: float) -> None:
    below = bins.split(threshold)[0]
    cells = np.stack([bins.weights[:, :below].sum(axis=1), bins.weights[:, below:].sum(axis=1)], axis=1)
    if counts.weights is None or counts.squares is None:
        counts.rows[slot] = cells.reshape(-1)
    else:  # the sketch has no squared weights, so each class shares its own out in proportion
        squares = counts.squares[slot].reshape(2, 2).sum(axis=1)
        counts.weights[slot] = cells.reshape(-1)
        counts.squares[slot] = (cells * divide(squares, cells.sum(axis=1), 0.0)[:, None]).reshape(-1)
