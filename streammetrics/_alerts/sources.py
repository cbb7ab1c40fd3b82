"""What a rule is held against: which source has its metric, by which key, and what the reference says of it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from streammetrics._alerts.looks import Look, Scopes, look_at, look_of
from streammetrics._alerts.rules import COUNTS, AlertRule
from streammetrics._declarations.catalogue import ALIASES, unlisted, why_absent
from streammetrics._declarations.task import Task
from streammetrics._errors import InputError, brief
from streammetrics._inputs.keys import Key
from streammetrics._metrics.drift import ESTIMATED
from streammetrics._results.result import Result
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import task_of


def _spelling(task: Task, name: str) -> str | None:
    """A rule's metric as the task spells it. Only a user's own may have capitals."""
    keys = (name, ALIASES.get(name.lower(), name.lower()))
    return next((key for key in keys if key in task.metrics or key in COUNTS), None)


def _key(task: Task, name: str) -> str:
    if (key := _spelling(task, name)) is None:
        raise InputError(f"a rule cannot be checked: {why_absent(task, ALIASES.get(name.lower(), name.lower()))}")
    return key


def source_for(looks: Mapping[str, Look], rule: AlertRule) -> tuple[str, str]:
    """The source that a rule goes to, and its key there. Of two with the metric, the one where a breach is bad."""
    tasks = {name: look.spans[0][None].task for name, look in looks.items()}
    keys = {name: key for name, task in tasks.items() if (key := _spelling(task, rule.metric))}
    if not keys or rule.metric.lower() in COUNTS:
        name = list(tasks)[-1 if rule.metric.lower() == "count" else 0]
    else:
        name = min(keys, key=lambda name: tasks[name].metrics[keys[name]].better * rule.direction)
    return name, _key(tasks[name], rule.metric)


def look_at_source(source: Any, names: list[str] | None, last_pane: int | None = None, ungrouped: Key = None) -> Look:
    """Without `names`, the whole window with every statistic."""
    accumulator = source.snapshot() if hasattr(source, "snapshot") else source
    if isinstance(accumulator, Look | Result):
        return accumulator if isinstance(accumulator, Look) else look_of(accumulator, {})
    if not isinstance(accumulator, Accumulator) or len(task_of(accumulator).inputs) > 2:
        raise InputError(f"alerts take one model's accumulator, Shared or Result, not {brief(source)}")
    if names is None:
        return look_of(accumulator.compute(), accumulator.compute_groups())
    keys = {key for name in names if (key := _spelling(task_of(accumulator), name)) and key not in COUNTS}
    return look_at(accumulator, keys, last_pane, ungrouped)


def reference_for(rule: AlertRule, scopes: Scopes | None) -> tuple[str, Scopes]:
    """The reference's own key for a rule's metric, and the groups that have a value of it."""
    if scopes is None:
        raise InputError(f"the rule {str(rule)!r} needs reference=: an accumulator or a Result, say of validation")
    task, name = scopes[None].task, rule.metric.lower()
    if name in COUNTS:
        if name != "count":
            raise InputError(f"a reference has no {name!r} to follow. Give {str(rule)!r} a number")
        return name, scopes
    name = _spelling(task, rule.metric) or ALIASES.get(name, name.removeprefix(ESTIMATED))
    if name not in task.metrics:  # it may still have the statistics
        if not unlisted(task, name):
            raise InputError(f"the reference cannot set the limit of {str(rule)!r}: {why_absent(task, name)}")
        task = task.with_settings(task.settings, [*task.asked.values(), name])
    scopes = {group: s.variant(s.bundle, s.slot, task) for group, s in scopes.items()}
    if math.isnan(scopes[None].value(name)):
        raise InputError(f"the reference has no value of {name!r} for the rule {str(rule)!r}: it has too few rows")
    return name, {group: s for group, s in scopes.items() if not math.isnan(s.value(name))}
