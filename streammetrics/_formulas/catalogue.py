"""Which metrics a task offers, and which of them were asked for."""

from __future__ import annotations

import re
from typing import Any

from streammetrics._errors import InputError, brief
from streammetrics._formulas import binary, multiclass, multilabel, regression
from streammetrics._formulas.metric import Catalogue
from streammetrics._settings.checks import several, suggestion
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import Decay

ALIASES = {"sensitivity": "recall"}
#: Names from other libraries, for which the nearest spelling would be the wrong advice.
_OTHER_NAMES = ALIASES | {"auroc": "roc_auc", "tpr": "recall", "tnr": "specificity", "iou": "jaccard"}

_CATALOGUES = {
    "binary": binary.catalogue,
    "multiclass": multiclass.catalogue,
    "multilabel": multilabel.catalogue,
    "regression": regression.catalogue,
    "summary": regression.summary_catalogue,
}


def offered(settings: Settings) -> Catalogue:
    return _CATALOGUES[settings.task](settings)


def choose(settings: Settings, requested: Any) -> Catalogue:
    """The metrics that a `metrics=` argument names, in its order."""
    available = offered(settings)
    decaying = isinstance(settings.window, Decay)
    chosen: Catalogue = {}
    for name in several("default" if requested is None else requested):
        if not isinstance(name, str):
            raise InputError(f"metrics must be names, not {brief(name)}")
        name = ALIASES.get(name, name)
        if name == "default":
            chosen |= {key: m for key, m in available.items() if not m.opt_in and (m.can_decay or not decaying)}
        elif name in available and (available[name].can_decay or not decaying):
            chosen[name] = available[name]
        else:
            raise InputError(why_absent(settings, name))
    if not chosen:
        raise InputError("metrics is empty. Name at least one, or pass None for the defaults")
    return chosen


def needs(metrics: Catalogue) -> frozenset[str]:
    return frozenset(metric.needs for metric in metrics.values() if metric.needs)


def why_absent(settings: Settings, name: Any) -> str:
    """What to change so that an accumulator with these settings has the metric."""
    available = offered(settings)
    if name in available:
        if isinstance(settings.window, Decay) and not available[name].can_decay:
            return f"{name!r} is an extreme, which cannot decay. Use a RowWindow or a TimeWindow for it"
        return f"{name!r} is not kept. Ask for it when making the accumulator: metrics=['default', {name!r}]"
    if settings.task == "regression" and name == "adjusted_r2":
        return "'adjusted_r2' needs n_features="
    if settings.task == "multiclass" and str(name).startswith("top_"):
        return f"{brief(name)} needs scores as input, and its k in top_k="
    if settings.task == "summary" and re.fullmatch(r"median|p[\d.]+", str(name)):
        return f"{brief(name)} needs its fraction in quantiles=, as in quantiles=[0.5] for 'p50'"
    if name in offered(Settings(settings.task, "probabilities", threshold=0.5)):
        if name in offered(Settings(settings.task, settings.input, threshold=0.5)):
            return f"{name!r} needs threshold=, since scores have no default one"
        return f'{name!r} cannot be had from input="{settings.input}". Pass input="probabilities" or "logits"'
    spelled_our_way = re.sub("|".join(_OTHER_NAMES), lambda found: _OTHER_NAMES[found[0]], str(name)[:100].lower())
    advice = suggestion(spelled_our_way, available) or f". The metrics are: {', '.join(available)}"
    return f"there is no {settings.task} metric {brief(name)}{advice}"
