"""Every constructor argument of every task, in checked and canonical form."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from streammetrics._errors import InputError, MergeError, brief
from streammetrics._inputs.keys import Label, label_key
from streammetrics._settings.checks import INPUT_KINDS, one_of, whole
from streammetrics._settings.windows import Window, window_from_json, window_to_json

NanPolicy: TypeAlias = Literal["raise", "omit"]
InputKind: TypeAlias = Literal["labels", "probabilities", "logits", "scores"]

_COMMON = ("metrics", "nan_policy", "window", "max_groups", "max_bins")
_CLASSIFIER = ("input", "labels", "ignore_label", "zero_division")
#: The constructor arguments of each task.
ARGUMENTS = {
    "binary": (*_CLASSIFIER, "threshold", *_COMMON),
    "multiclass": (*_CLASSIFIER, "top_k", "class_axis", *_COMMON),
    "multilabel": (*_CLASSIFIER, "threshold", *_COMMON),
    "regression": ("n_outputs", "n_features", "baseline_mean", *_COMMON),
    "summary": ("quantiles", *_COMMON),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    task: str
    input: str = "labels"
    #: A count, the labels in order, or None where they are learned or there are none.
    labels: int | tuple[Label, ...] | None = None
    threshold: float | None = None
    top_k: tuple[int, ...] = ()
    class_axis: int = -1
    n_outputs: int = 1
    n_features: int | None = None
    baseline_mean: tuple[float, ...] | None = None
    quantiles: tuple[float, ...] = ()
    metrics: tuple[str, ...] = ()
    nan_policy: str = "raise"
    ignore_label: Label | None = None
    #: NaN is always the one object `math.nan`, so that equal settings compare equal.
    zero_division: float | None = None
    window: Window | None = None
    max_groups: int = 10_000
    max_bins: int = 8192

    def __post_init__(self) -> None:
        if not isinstance(self.window, Window | None):
            raise InputError(f"window must be a RowWindow, a TimeWindow or a Decay, not {brief(self.window)}")
        checked = {
            "input": one_of(self.input, "input", INPUT_KINDS),
            "nan_policy": one_of(self.nan_policy, "nan_policy", ("raise", "omit")),
            "ignore_label": None if self.ignore_label is None else label_key(self.ignore_label),
            "zero_division": _zero_division(self.zero_division),
            "max_groups": whole(self.max_groups, "max_groups", 1, 10**7),
            "max_bins": whole(self.max_bins, "max_bins", 2, 2**26),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def classes(self) -> Sequence[Label]:
        """The labels given in advance."""
        return range(self.labels) if isinstance(self.labels, int) else self.labels or ()

    @property
    def learns_labels(self) -> bool:
        return self.task == "multiclass" and self.labels is None

    @property
    def decides(self) -> bool:
        """Whether predictions come down to labels. Scores without a threshold only rank."""
        return self.task == "multiclass" or self.input != "scores" or self.threshold is not None

    @property
    def probabilistic(self) -> bool:
        return self.input in ("probabilities", "logits")

    def check_same(self, other: Settings) -> None:
        """Raise `MergeError`, naming the settings that differ."""
        if self.task != other.task:
            raise MergeError(f"the task differs: {self.task} and {other.task}")
        differences = []
        for name in ARGUMENTS[self.task]:
            ours, theirs = getattr(self, name), getattr(other, name)
            if name == "metrics":
                if unshared := set(ours) ^ set(theirs):
                    differences.append(f"metrics differs: only one keeps {brief(sorted(unshared))}")
            elif ours is not theirs and ours != theirs:
                differences.append(f"{name} differs: {brief(ours)} and {brief(theirs)}")
        if differences:
            raise MergeError("the settings must be the same, but " + "; ".join(differences))

    def to_json(self) -> dict[str, Any]:
        """The task and its constructor arguments, as strict JSON values."""
        stored = {name: getattr(self, name) for name in ("task", *ARGUMENTS[self.task])}
        if self.window is not None:
            stored["window"] = window_to_json(self.window)
        if self.zero_division is math.nan:
            stored["zero_division"] = "nan"
        if self.threshold in (-math.inf, math.inf):  # only a result's can be
            stored["threshold"] = str(self.threshold)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stored.items()}


def arguments_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `to_json`. The values are not checked."""
    arguments = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    if arguments["window"] is not None:
        arguments["window"] = window_from_json(stored["window"])
    if arguments.get("zero_division") == "nan":
        arguments["zero_division"] = math.nan
    if arguments.get("threshold") in ("-inf", "inf"):
        arguments["threshold"] = float(stored["threshold"])
    return arguments


def _zero_division(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, numbers.Real) and (value in (0, 1) or value != value):
        return math.nan if value != value else float(value)
    raise InputError(f"zero_division must be None, 0, 1 or NaN, not {brief(value)}")
