"""What a classification result says class by class."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics._errors import InputError
from streammetrics._formulas import binary, multiclass, multilabel, ranking
from streammetrics._formulas.common import class_ranking
from streammetrics._formulas.metric import Snapshot
from streammetrics._formulas.outcomes import PER_CLASS, RATIOS, Outcomes, average, divide, fbeta
from streammetrics._inputs.keys import Label
from streammetrics._settings.checks import one_of, real
from streammetrics._statistics.counts import LARGEST_MATRIX

_OUTCOMES: dict[str, Callable[[Snapshot], Outcomes]] = {
    "binary": binary.outcomes,
    "multiclass": multiclass.outcomes,
    "multilabel": multilabel.outcomes,
}
_AXES: dict[str, Any] = {"true": -1, "actual": -1, "pred": -2, "predicted": -2, "all": (-2, -1)}


def outcomes(s: Snapshot, what: str) -> Outcomes:
    """Numbers for a binary task and arrays for the others. `what` names the request in errors."""
    if s.settings.task not in _OUTCOMES:
        raise InputError(f"{what} is for classification, and this is a {s.settings.task} result")
    if not s.settings.decides:
        raise InputError(f"{what} needs a threshold. Pass threshold= to the accumulator, or call at_threshold()")
    if s.settings.task == "multilabel" and "labels" not in s.bundle.members:
        raise InputError(f"{what} needs counts for each label. Keep a metric that has them, such as 'f1_macro'")
    return _OUTCOMES[s.settings.task](s)


def confusion_matrix(s: Snapshot, rows: str, normalize: str | None) -> np.ndarray:
    one_of(rows, "rows", ("actual", "predicted"))
    if s.settings.task != "multiclass":
        cells = np.array(outcomes(s, "confusion_matrix()")).T
        matrix = cells.reshape(*cells.shape[:-1], 2, 2)
    elif s["base"].has_matrix:
        matrix = s["base"].tallies(s.slot).weights.reshape(len(s.labels), len(s.labels))
    else:
        raise InputError(f"above {LARGEST_MATRIX:,} classes only per-class counts are kept. Use per_class()")
    if normalize is not None:
        sums = matrix.sum(axis=_AXES[one_of(normalize, "normalize", _AXES)], keepdims=True)
        matrix = divide(matrix, np.broadcast_to(sums, matrix.shape), 0.0)
    return (matrix if rows == "actual" else matrix.swapaxes(-1, -2)).copy()


def per_class(s: Snapshot) -> dict[Label, dict[str, float]]:
    columns: dict[str, Any] = {}
    each_ranked = s.settings.task in ("multiclass", "multilabel") and "sketch" in s.bundle.members
    if not each_ranked or s.settings.task == "multiclass" or "labels" in s.bundle.members:
        o = outcomes(s, "per_class()")
        if s.settings.task == "binary":
            o = Outcomes._make(np.array([o.flipped(), o]).T)
        columns = {name: divide(*RATIOS[name](o), s.settings.zero_division).tolist() for name in PER_CLASS}
        columns["support"] = (o.tp + o.fn).tolist()
    if each_ranked:
        rankings = (class_ranking(s, column) for column in range(len(s.labels)))
        values = [(ranking.roc_auc(r), ranking.average_precision(r)) for r in rankings]
        columns["roc_auc"], columns["average_precision"] = zip(*values, strict=True)
    rows = zip(*columns.values(), strict=True)
    return {label: dict(zip(columns, row, strict=True)) for label, row in zip(s.labels, rows, strict=True)}


def f_score(s: Snapshot, beta: float, how: str) -> float:
    ratio, o = fbeta(real(beta, "beta", 0, math.inf)), outcomes(s, "fbeta()")
    one_of(how, "average", ("macro", "micro", "weighted"))
    if not s.totals.weight > 0:
        return math.nan
    if s.settings.task == "binary":
        return divide(*ratio(o), s.settings.zero_division)
    o = multiclass.seen_outcomes(s) if s.settings.task == "multiclass" else o
    return average(ratio, o, how, s.settings.zero_division)
