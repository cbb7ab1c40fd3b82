"""The metrics of a multilabel task."""

from __future__ import annotations

import math

import numpy as np

from streammetrics._declarations.metric import (
    LOWER,
    MAGNITUDE,
    Catalogue,
    Columns,
    Family,
    Interval,
    Metric,
    Need,
    Snapshot,
    once,
)
from streammetrics._declarations.spelling import spelt
from streammetrics._formulas import intervals
from streammetrics._formulas.binary_losses import log_losses
from streammetrics._formulas.outcomes import PER_CLASS, RATIOS, Outcomes, Ratio, divide, fbeta
from streammetrics._jit.kernel import In, Out, kernel
from streammetrics._metrics.common import (
    class_averages,
    classes_but,
    curve_averages,
    decides,
    f_averages,
    f_scores,
    proportion,
    ratio_of_sums,
)
from streammetrics._settings.settings import Settings
from streammetrics._statistics.counts import LabelCounts
from streammetrics._statistics.sketch import Sketch
from streammetrics._statistics.sums import Sums

LABELS = Need("labels", lambda s: LabelCounts(len(s.classes)))
SKETCH = Need("sketch", lambda s: Sketch("score", "actual", len(s.classes), s.input == "probabilities", s.max_bins))


@kernel
def _outcomes_in_rows(actual: In, predicted: In, outcomes: Out) -> None:
    """tn, fp, fn and tp within each row, over the labels whose truth is known."""
    for i in range(actual.shape[0]):
        packed = 0  # each count has 16 bits
        for start in range(0, actual.shape[1], 1 << 15):
            for j in range(np.uint64(start), np.uint64(min(start + (1 << 15), actual.shape[1]))):
                packed += (actual[i, j] >= 0) << (32 * (actual[i, j] & 1) + 16 * predicted[i, j])
            for cell in range(4):
                outcomes[cell, i] += (packed >> (16 * cell)) & 0xFFFF
            packed = 0


def row_outcomes(c: Columns, left_out: tuple[object, ...] = ()) -> np.ndarray:
    """As (4, rows)."""
    cells, actual = np.zeros((4, len(c["actual"])), np.int32), c["actual"]
    if left_out:
        actual = np.where(classes_but(c.labels, left_out), actual, np.int8(-1))
    _outcomes_in_rows(actual, c["predicted"], cells)
    return cells


@kernel
def _ratios(parts: In, wholes: In, pairs: Out) -> None:
    """Each ratio, and whether it is undefined."""
    for i in range(parts.size):
        pairs[0, i], pairs[1, i] = parts[i] / (wholes[i] + (wholes[i] == 0)), wholes[i] == 0


@once
def outcomes(s: Snapshot) -> Outcomes:
    return Outcomes._make(s["labels"].tallies(s.slot).weights.reshape(-1, 4).T)


def matrix(s: Snapshot) -> np.ndarray:
    return np.array(outcomes(s)).T.reshape(-1, 2, 2)


def averaged(s: Snapshot, how: str) -> Outcomes:
    if not s.settings.exclude_labels:
        return outcomes(s)
    counted = classes_but(s.labels, s.settings.exclude_labels)
    return outcomes(s).map(lambda counts: counts[counted])


def _wrong_share(s: Snapshot, power: int = 1) -> float:
    """A moment of the share of a row's labels that are wrong. The base counts rows by how many are."""
    weights = s["base"].tallies(s.slot).weights
    return float((weights * np.arange(len(weights), dtype=np.float64) ** power).sum()) / (
        s.totals.weight * len(s.labels) ** power
    )


def correlation_effect(s: Snapshot) -> float:
    """The variance of a row's number of mistakes, over what it would be if its labels went wrong independently."""
    labels, mean = len(s.labels), _wrong_share(s)
    if s.settings.input == "scores" and s.settings.threshold is None:
        return float(labels)  # there are no mistakes to go by, so this is the worst case
    wrong = divide(outcomes(s).fp + outcomes(s).fn, sum(outcomes(s)), 0.0) if "labels" in s else np.full(labels, mean)
    effect = divide(labels**2 * (_wrong_share(s, 2) - mean * mean), float((wrong * (1 - wrong)).sum()), 1.0)
    # A ratio of one class's rows shares only some of it: in simulation, about half.
    return (1 + min(max(effect, 1.0), labels)) / 2


def _hamming_interval(s: Snapshot, level: float) -> Interval:
    low, high = intervals.of_loss(_wrong_share(s), _wrong_share(s, 2), s.totals.effective_rows, level)
    return low, min(high, 1.0)


def _wrong_share_of_known(s: Snapshot) -> float:
    o = outcomes(s).map(np.sum)
    return divide(o.fp + o.fn, sum(o))


def _log_losses(c: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The sum over each row's known labels, and their number."""
    losses = log_losses(c["score"].ravel(), c["actual"].ravel(), c.settings.input == "logits")
    known = c["actual"] >= 0
    return np.where(known, losses.reshape(known.shape), 0.0).sum(axis=1), known.sum(axis=1)


def _over_samples(name: str, ratio: Ratio) -> Metric:
    def per_row(c: Columns) -> np.ndarray:
        pairs = np.empty((2, len(c["actual"])))
        _ratios(*ratio(Outcomes._make(c["averaged_outcomes"])), pairs)
        return pairs.T

    def value(s: Snapshot) -> float:
        (defined, undefined), fallback = s.read(name)[0].tolist(), s.settings.zero_division or 0.0
        if math.isnan(fallback):
            rest = s.totals.weight - undefined
            return divide(defined, rest if rest > 1e-13 * s.totals.weight else 0.0)
        return (defined + fallback * undefined) / s.totals.weight

    return Metric(value, (Need(name, lambda _: Sums(name, 2), {name: per_row}),))


_OF_LABELS: Catalogue = {
    "subset_accuracy": proportion(lambda s: float(s["base"].tallies(s.slot).weights[0]) / s.totals.weight),
    "hamming_loss": Metric(_wrong_share, interval=_hamming_interval, better=LOWER),
    **class_averages(averaged, LABELS),
    **{f"{name}_samples": _over_samples(f"{name}_samples", RATIOS[name]) for name in PER_CLASS},
}
_OF_PARTIAL_LABELS = _OF_LABELS | {"hamming_loss": Metric(_wrong_share_of_known, (LABELS,), better=LOWER)}
_OF_SCORES = curve_averages(SKETCH, every_class=True)
_OF_PROBABILITIES: Catalogue = {
    "log_loss": ratio_of_sums("log_loss", _log_losses, intervals.of_loss, opt_in=True, better=LOWER, limits=MAGNITUDE)
}
_FAMILIES = [
    *f_averages(averaged, LABELS),
    f_scores("_samples", lambda beta: _over_samples(f"f{spelt(beta)}_samples", fbeta(beta))),
]


def catalogue(settings: Settings) -> Catalogue:
    if not decides(settings):  # these are all there is, so the macro averages are the default
        return {name: metric._replace(opt_in=not name.endswith("macro")) for name, metric in _OF_SCORES.items()}
    return {
        **(_OF_PARTIAL_LABELS if settings.partial_labels else _OF_LABELS),
        **(_OF_SCORES if settings.input != "labels" else {}),
        **(_OF_PROBABILITIES if settings.input in ("probabilities", "logits") else {}),
    }


def families(settings: Settings) -> list[Family]:
    return _FAMILIES if decides(settings) else []
