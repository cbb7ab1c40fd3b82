"""One report: the figures that every kind of output shows."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import streammetrics as sm
from streammetrics._cli.alerts import Alert, Rule, interval
from streammetrics._inputs.times import EPOCH

#: The metrics that stand for a task, the most telling first.
_HEADLINES = (
    *("f1", "precision", "recall", "accuracy", "f1_macro", "f1_micro", "subset_accuracy", "hamming_loss"),
    *("roc_auc", "log_loss"),
    *("average_precision", "ks", "mae", "rmse", "r2", "bias", "mean", "std", "min", "max"),
)
_MOST_HEADLINES = 6
#: The metrics for which more is worse.
_ERRORS = {
    *("fpr", "fnr", "log_loss", "brier", "ece", "perplexity", "hamming_loss", "max_error", "median_ae", "bias"),
    *("mae", "mse", "rmse", "mape", "smape", "wape", "msle", "rmsle", "mean", "std", "var", "max", "sum"),
}


def moment(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=min(max(seconds, -62_135_596_800), 253_402_300_799))


def stretch(window: sm.TimeWindow, now: float) -> tuple[datetime, datetime]:
    """The start and end of the panes that a window holds at `now`."""
    size, panes = window.size.total_seconds(), round(window.size / window.step)
    stop = math.floor(now * panes / size) + 1
    return moment((stop - panes) * size / panes), moment(stop * size / panes)


def _group_name(key: Any) -> str:
    if isinstance(key, tuple):
        return " / ".join(map(_group_name, key))
    return "null" if key is None else str(key)


def named_groups(accumulator: sm.Accumulator) -> dict[str, sm.Result]:
    """The groups under names that can be JSON keys."""
    groups = accumulator.compute_groups()
    names = [_group_name(key) for key in groups]
    if len(set(names)) < len(names):  # such as 1 and "1", in a file that Python code saved
        names = list(map(repr, groups))
    return dict(zip(names, groups.values(), strict=True))


@dataclasses.dataclass
class Report:
    title: str
    result: sm.Result
    groups: Mapping[str, sm.Result]
    skipped: int
    rules: tuple[Rule, ...] = ()
    alerts: list[Alert] = dataclasses.field(default_factory=list)
    start: datetime | None = None
    end: datetime | None = None
    late: int | None = None
    join: Mapping[str, int] | None = None
    version: str | None = None

    def covering(self, start: float, end: float, zone: tzinfo) -> Report:
        return dataclasses.replace(self, start=moment(start).astimezone(zone), end=moment(end).astimezone(zone))

    @property
    def zone(self) -> tzinfo:
        """The zone in which its times are told."""
        return (self.start and self.start.tzinfo) or UTC

    @functools.cached_property
    def headlines(self) -> list[str]:
        """The few metrics to show where there is no room for all: first, those with alerts."""
        kept = list(self.result)
        usual = [name for name in _HEADLINES if name in kept]
        if "f1_macro" in usual:
            usual = [name for name in usual if name != "f1_micro"]
        chosen = kept if len(kept) <= _MOST_HEADLINES or not usual else usual
        watched = [rule.metric for rule in self.rules]
        chosen = sorted(chosen, key=lambda name: name not in usual[:1])
        return list(dict.fromkeys([*watched, *chosen]))[:_MOST_HEADLINES]

    def worst_groups(self) -> list[str]:
        """The groups, worst first by the first headline.

        Each is given the kinder end of its interval, so that a tiny group does not lead by chance.
        """
        metric = self.headlines[0]
        sign = 1 if metric in _ERRORS else -1
        if self.rules:
            sign = 1 if self.rules[0].comparison.startswith(">") else -1

        def badness(name: str) -> tuple[float, float]:
            result = self.groups[name]
            value = result[metric]
            ends = interval(result, metric) or (value, value)
            if math.isnan(value):
                return -math.inf, -math.inf
            if metric == "bias" and not self.rules:
                return max(ends[0], -ends[1], 0.0), abs(value)
            return -math.inf if math.isnan(ends[0]) else min(sign * end for end in ends), sign * value

        return sorted(self.groups, key=badness, reverse=True)
