"""What the options ask to be measured, and the accumulator that measures it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from datetime import UTC, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import streammetrics as sm
from streammetrics._cli.boundaries import CALENDAR_UNITS, Boundaries, CalendarPeriods, EvenPeriods
from streammetrics._cli.values.labels import as_label, folded, labels_from_columns
from streammetrics._errors import InputError, brief
from streammetrics._inputs.keys import Label
from streammetrics._inputs.times import duration


@dataclasses.dataclass(frozen=True)
class Job:
    """The options that a saved state depends on. Each field is named after its flag."""

    task: str
    true: str
    pred: tuple[str, ...]
    input: str | None
    labels: tuple[str, ...]
    threshold: float | None
    n_features: int | None
    metrics: tuple[str, ...]
    weight: str | None
    group: tuple[str, ...]
    time: str | None
    window: str | None
    every: str | None
    id: str | None
    max_groups: int
    max_bins: int
    #: Only where it decides the periods. Otherwise it is a flag for reading, and may change between runs.
    timezone: str | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Job:
        """From a command's options, or from a state file, which may be older than some of them."""
        given: dict[str, Any] = {
            field.name: flags[field.name] for field in dataclasses.fields(cls) if field.name in flags
        }
        if given["every"] not in CALENDAR_UNITS:
            given["timezone"] = None
        given.update((name, tuple(value)) for name, value in given.items() if isinstance(value, list))
        return cls(**given)

    def check(self) -> None:
        if self.task == "regression":
            for name in ("input", "labels", "threshold"):
                if getattr(self, name) not in (None, ()):
                    raise InputError(f"--{name} does not apply to --task regression")
        elif self.n_features is not None:
            raise InputError("--n-features applies to --task regression")
        if self.task == "multiclass" and self.threshold is not None:
            raise InputError("--threshold does not apply to --task multiclass")
        if self.threshold is not None and self.kind == "labels":
            raise InputError("--threshold applies to scores: add --input probabilities, logits or scores")
        if self.task == "binary" and len(self.labels) not in (0, 2):
            raise InputError("--task binary takes two --labels: the negative one, then the positive one")
        if len(self.pred) > 1:
            if self.task == "regression" or self.kind == "labels":
                raise InputError("--pred takes several columns only when they are the scores of classes")
            if len(self.pred) != len(self.classes):
                raise InputError(f"--pred names {len(self.pred)} columns, for {len(self.classes)} classes")
            self._check_order()
        if self.every and self.window and self.span is None:
            raise InputError("--every goes with a --window of time, not one of rows")

    def _check_order(self) -> None:
        named, classes = (list(map(folded, each)) for each in (labels_from_columns(self.pred), self.classes))
        if self.labels and all(isinstance(label, int) for label in named):
            return  # the numbers in p_0 and p_1 may be positions
        if named != classes and set(named) == set(classes):
            raise InputError(
                f"--pred names the scores of {brief(named)}, but the classes are in the order {brief(self.classes)}. "
                "List the columns in that order"
            )

    @property
    def kind(self) -> str:
        """What the predictions are."""
        return self.input or ("probabilities" if len(self.pred) > 1 else "labels")

    @property
    def classes(self) -> list[Label]:
        """The classes, or none where the log must tell."""
        if self.labels:
            return [as_label(label) for label in self.labels]
        if self.task == "binary":
            return [0, 1]
        return labels_from_columns(self.pred) if len(self.pred) > 1 else []

    @property
    def span(self) -> timedelta | None:
        """The length of the window, if it goes by time."""
        return None if self.window is None or _rows(self.window) else duration(self.window, "--window")

    @property
    def boundaries(self) -> Boundaries | None:
        if self.every is None:
            return None
        if self.every in CALENDAR_UNITS:
            return CalendarPeriods(self.every, ZoneInfo(self.timezone) if self.timezone else UTC)
        if not self.every.strip()[:1].isdigit() or re.search(r"\d ?((?i:mo|q|y)|M\b)", self.every):
            raise InputError(f"--every must be a duration such as 6h, or one of {', '.join(CALENDAR_UNITS)}")
        period = duration(self.every, "--every")
        if not period or period % timedelta(milliseconds=1):
            raise InputError(f"--every must be a whole number of milliseconds, not {brief(self.every)}")
        return EvenPeriods(period)

    def columns(self, *, truth: bool = True, predictions: bool = True) -> list[str]:
        """The columns to read. With --labels-from, the truth is in one log and the rest in the other."""
        rest = (*self.pred, self.weight, *self.group, self.time) if predictions else ()
        return list(dict.fromkeys(name for name in (self.true if truth else None, *rest, self.id) if name))

    def accumulator(self, classes: list[Label], *, windowed: bool = True) -> sm.Accumulator:
        common: dict[str, Any] = {"metrics": list(self.metrics) or None}
        common |= {"max_groups": self.max_groups, "max_bins": self.max_bins}
        if windowed and self.window:
            span = self.span
            clock: Any = "event" if self.time else "wall"
            common["window"] = sm.RowWindow(int(self.window)) if span is None else sm.TimeWindow(span, clock=clock)
        kind: Any = self.kind
        if self.task == "regression":
            return sm.Regression(n_features=self.n_features, **common)
        if self.task == "binary":
            return sm.Binary(kind, labels=(classes[0], classes[1]), threshold=self.threshold, **common)
        top_k = [int(match[1]) for name in self.metrics if (match := re.fullmatch(r"top_(\d+)_accuracy", name))]
        # Where the length of a list will tell the number of classes, any number does until then.
        labels = classes or (None if kind == "labels" else max([2, *top_k]) + 1)
        if classes and classes == list(range(len(classes))):
            labels = len(classes)
        return sm.Multiclass(labels, input=kind, top_k=tuple(sorted(set(top_k))), **common)


def _rows(window: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,20}", window))
