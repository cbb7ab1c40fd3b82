"""Alerts: limits on metrics, which fire only when sampling error cannot explain the breach."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from streammetrics._errors import InputError, brief
from streammetrics._results.result import interval_if_any

if TYPE_CHECKING:
    from streammetrics import Result

_RULE = re.compile(r"\s*([A-Za-z][\w.]*)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def interval(result: Result, key: str) -> tuple[float, float] | None:
    """The 95% confidence interval, or None for a metric that has none."""
    return interval_if_any(result, key, quickly=True)


class Rule(NamedTuple):
    metric: str
    comparison: str
    limit: str

    @classmethod
    def parse(cls, text: str) -> Rule:
        match = _RULE.fullmatch(text)
        if not match:
            raise InputError(
                f"{brief(text)} is not a metric, one of < <= > >=, and a number. "
                "Write it in quotes for the shell, as in 'f1<0.8'"
            )
        return cls(match[1].lower(), match[2], match[3])

    def __str__(self) -> str:
        return "".join(self)

    def fires(self, result: Result) -> bool:
        value = result[self.metric]
        ends = interval(result, self.metric) if math.isfinite(value) else None
        # NaN fails every comparison, so an undefined value or interval never fires.
        return all(_COMPARE[self.comparison](end, float(self.limit)) for end in (value, *(ends or ())))


class Alert(NamedTuple):
    """A rule's state, overall if `group` is None."""

    rule: Rule
    group: str | None
    firing: bool
    value: float
    interval: tuple[float, float] | None


def firing(rules: Sequence[Rule], overall: Result, groups: Mapping[str, Result]) -> list[Alert]:
    scopes: list[tuple[str | None, Result]] = [(None, overall), *groups.items()]
    return [_alert(rule, group, True, result) for rule in rules for group, result in scopes if rule.fires(result)]


def _alert(rule: Rule, group: str | None, fires: bool, result: Result | None) -> Alert:
    if result is None:  # the group has left the window
        return Alert(rule, group, fires, math.nan, None)
    return Alert(rule, group, fires, result[rule.metric], interval(result, rule.metric))


class Tracker:
    """Remembers what is firing, so that each firing and each recovery is told once."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self.active: dict[tuple[Rule, str | None], None] = {}
        self.ever_fired = False

    def changes(self, overall: Result, groups: Mapping[str, Result]) -> Iterator[Alert]:
        now = {(alert.rule, alert.group): alert for alert in firing(self._rules, overall, groups)}
        before, self.active = self.active, dict.fromkeys(now)
        self.ever_fired |= bool(now)
        for rule, group in before:
            if (rule, group) not in now:
                yield _alert(rule, group, False, overall if group is None else groups.get(group))
        yield from (alert for key, alert in now.items() if key not in before)

    def to_json(self) -> list[tuple[str, str | None]]:
        return [(str(rule), group) for rule, group in self.active]

    def restore(self, stored: list[tuple[str, str | None]]) -> None:
        saved = ((Rule.parse(text), group) for text, group in stored)
        self.active = {(rule, group): None for rule, group in saved if rule in self._rules}
