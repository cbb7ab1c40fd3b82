"""`Alerts`: which rules are breached, where, and what changed since the last look."""

from __future__ import annotations

import dataclasses
import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from streammetrics._alerts.evidence import Variation, is_past, standard_error
from streammetrics._alerts.looks import Look, Scopes, look_at
from streammetrics._alerts.rules import COUNTS, AlertRule
from streammetrics._declarations.catalogue import ALIASES, why_absent
from streammetrics._declarations.metric import Snapshot
from streammetrics._declarations.task import Task
from streammetrics._errors import FormatError, InputError, brief
from streammetrics._formulas.intervals import normal_quantile
from streammetrics._inference.single import method_of
from streammetrics._inputs.keys import Key, key_from_json, key_to_json
from streammetrics._metrics.drift import ESTIMATED
from streammetrics._results.result import Result, snapshot_of
from streammetrics._results.tables import as_text
from streammetrics._settings.checks import real, several
from streammetrics._storage.container import damage_as_format_error
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import task_of

#: `false_alarm` is spread over this many looks.
LOOKS = 10_000
#: An alert recovers when a value at the limit would look so good with at most this chance.
_RECOVERY_CHANCE = 0.005
#: Of the alerts whose group has no rows any more, the oldest are forgotten past this many.
_MOST_WITHOUT_ROWS = 10_000
FIRING, RECOVERED, NO_DATA = "firing", "recovered", "no data"


@dataclasses.dataclass(frozen=True)
class Alert:
    """The state of one rule: overall if `group` is None, and else in that group. `str` gives a sentence.

    `state` is "firing", "recovered" or "no data". `value` and its 95% `interval` are of the `count` rows that decided,
    which may be only the newer part of the window.
    """

    __module__ = "streammetrics"

    rule: str
    group: Key
    state: str
    metric: str
    value: float
    interval: tuple[float, float] | None
    limit: float
    count: int

    def __str__(self) -> str:
        where = f"{self.rule} {'overall' if self.group is None else f'in group {as_text(self.group)}'}"
        if self.state == NO_DATA:
            return f"{where} has no data: it was firing, and now there are no rows to tell by"
        figure = f"{self.value:,.0f}" if self.metric in COUNTS else f"{as_text(self.value)} on {self.count:,} rows"
        ends = "" if self.interval is None else " ({} to {})".format(*map(as_text, self.interval))
        limit = f", against a limit of {as_text(self.limit)}" if "reference" in self.rule else ""
        verb = "is firing" if self.state == FIRING else "has recovered"
        return f"{where} {verb}: {self.metric} is {figure}{ends}{limit}"


class Alerts:
    """Rules such as "accuracy<0.9", "f1<reference-0.02" or "count<100", checked overall and in each group.

    A rule names a metric, or `count`, `skipped`, `late` or `pending`. Its limit is a number, or `reference` alone, or
    plus, minus or times a number. `reference` is an accumulator or a `Result`; a group is held against its own part of
    it, if there is one. `false_alarm` is the chance of any false firing in 10,000 looks, over all rules and groups.
    Give each stream its own `Alerts`. Any thread may use it.
    """

    __module__ = "streammetrics"

    def __init__(self, rules: str | Iterable[str], *, reference: Any = None, false_alarm: float = 0.05) -> None:
        self._rules = list(dict.fromkeys(map(AlertRule.parse, several(rules))))
        if not 0 < real(false_alarm, "false_alarm", 0, 1) < 1:
            raise InputError("false_alarm must lie strictly between 0 and 1, as in 0.05")
        self._false_alarm, self._lock = float(false_alarm), threading.RLock()
        scopes = None if reference is None else _look(reference, None, None).spans[0]
        self._references = {rule: _references(rule, scopes) for rule in self._rules if rule.follows_reference}
        self._standing: dict[tuple[AlertRule, Key], Alert] = {}
        self._variations: dict[tuple[str, Key], Variation] = {}
        #: From the look before: the last complete pane, the groups, and for want of panes the source and its values.
        self._last_pane: int | None = None
        self._groups: set[Key] = set()
        self._source: Any = None
        self._totals: dict[tuple[str, Key], tuple[float, float]] = {}

    @property
    def firing(self) -> list[Alert]:
        """The alerts that stand now, oldest first. One whose rows have run out stands until it recovers."""
        with self._lock:
            return list(self._standing.values())

    def check(self, source: Any) -> list[Alert]:
        """Look at an accumulator, a `Shared` or a `Result`, and give what has changed since the last look."""
        asks = any(rule.metric.lower() == "pending" for rule in self._rules)
        if asks and not hasattr(source, "join_status"):
            raise InputError("a rule names 'pending', which counts the late labels of a Shared")
        return self._check(source, source.join_status().pending if asks else 0)

    def _check(self, source: Any, pending: int, looks: int = LOOKS) -> list[Alert]:
        with self._lock:
            look = _look(source, [rule.metric for rule in self._rules], self._last_pane)
            whole = look.spans[0]
            keys = {rule: _key(whole[None].task, rule.metric) for rule in self._rules}
            measured = dict.fromkeys(key for key in keys.values() if key not in COUNTS)
            if look.new_panes is not None:
                self._learn_from_panes(look, measured)
            counts = {"skipped": look.skipped, "late": look.late, "pending": pending}
            tests = looks * look.tests * max(sum(key not in COUNTS for key in keys.values()), 1)
            changes: list[Alert] = []
            alert: Alert | None
            for rule, key in keys.items():
                gone = [group for standing, group in self._standing if standing == rule]
                for group in dict.fromkeys([None] if key in counts else [*whole, *gone, *self._groups]):
                    # Half of the chance goes to all rows together, and the groups share the rest.
                    share = 1 if len(whole) == 1 else 2 if group is None else 2 * (len(whole) - 1)
                    if key in COUNTS:
                        rows = whole[group].totals.rows if group in whole else 0
                        alert = self._of_count(rule, key, group, counts.get(key, rows), rows)
                    else:
                        alert = self._of_metric(rule, key, group, look, self._false_alarm / (tests * share))
                    if alert is not None:
                        changes += self._note(rule, alert)
            if look.new_panes is None:
                self._learn_from_looks(source, whole, measured)
            self._forget(whole)
            return changes

    def _limit(self, rule: AlertRule, group: Key) -> tuple[float, tuple[Snapshot, str] | None]:
        if not rule.follows_reference:
            return rule.limit_for(0.0), None
        key, scopes = self._references[rule]
        own = scopes.get(group, scopes[None])
        if key in COUNTS:
            return rule.limit_for(own.totals.rows), None
        return rule.limit_for(own.value(key)), (own, key)

    def _of_count(self, rule: AlertRule, key: str, group: Key, value: int, rows: int) -> Alert:
        limit = self._limit(rule, group)[0]
        return Alert(
            str(rule), group, FIRING if rule.breached_by(value, limit) else RECOVERED, key, value, None, limit, rows
        )

    def _of_metric(self, rule: AlertRule, key: str, group: Key, look: Look, chance: float) -> Alert | None:
        """None if it is not firing, and was not."""
        spans = [span[group] for span in look.spans if group in span]
        (limit, reference), standing = self._limit(rule, group), self._standing.get((rule, group))
        variation = self._variations.get((key, group), Variation())

        def alert(state: str, s: Snapshot) -> Alert:
            method = method_of(s, key)
            interval = (
                None if method is None or math.isnan((ends := method(0.95))[0]) else (float(ends[0]), float(ends[1]))
            )
            return Alert(str(rule), group, state, key, s.value(key), interval, limit, s.totals.rows)

        if not spans or math.isnan(spans[0].value(key)):
            return standing and Alert(str(rule), group, NO_DATA, key, math.nan, None, limit, 0)
        breaching = [s for s in spans if rule.breached_by(s.value(key), limit)]
        error = 0.0
        if breaching and reference is not None:
            error = standard_error(*reference, rule.direction, normal_quantile(1 - 2 * max(chance, 1e-15)))
            error *= abs(rule.limit_for(1.0) - rule.limit_for(0.0))
        for s in breaching:
            if is_past(s, key, limit, rule.direction, chance, variation, error):
                return alert(FIRING, s)
        if standing is None:
            return None
        back = not breaching and is_past(spans[0], key, limit, -rule.direction, _RECOVERY_CHANCE, variation)
        return alert(RECOVERED, spans[0]) if back else alert(FIRING, spans[0]) if standing.state == FIRING else standing

    def _note(self, rule: AlertRule, alert: Alert) -> Iterator[Alert]:
        before = self._standing.get((rule, alert.group))
        if alert.state != RECOVERED:
            self._standing[rule, alert.group] = alert
        elif before is not None:
            del self._standing[rule, alert.group]
        if alert.state != (RECOVERED if before is None else before.state):
            yield alert

    def _variation(self, key: str, group: Key) -> Variation:
        return self._variations.get((key, group)) or self._variations.setdefault((key, group), Variation())

    def _learn_from_panes(self, look: Look, keys: Iterable[str]) -> None:
        for pane in look.new_panes or ():
            for group, s in pane.items():
                for key in keys:
                    self._variation(key, group).add(s.value(key), s.totals.effective_rows, look.spans[0][group], key)
        self._last_pane = look.last_complete

    def _learn_from_looks(self, source: Any, whole: Scopes, keys: Iterable[str]) -> None:
        """Without panes, the rows since the last look stand for one: all of them, unless the same source has grown."""
        earlier = self._totals if self._source is not None and self._source() is source else {}
        self._source, self._totals = None if isinstance(source, Result) else weakref.ref(source), {}
        for group, s in whole.items():
            for key in keys:
                self._totals[key, group] = value, rows = s.value(key), s.totals.effective_rows
                before, had = earlier.get((key, group), (0.0, 0.0))
                if rows > had > 0:
                    value, rows = (value * rows - before * had) / (rows - had), rows - had
                if (value, rows) != (before, had):
                    self._variation(key, group).add(value, rows, s, key)

    def _forget(self, whole: Scopes) -> None:
        if not self._groups <= whole.keys():
            self._variations = {place: each for place, each in self._variations.items() if place[1] in whole}
            for place in [place for place in self._standing if place[1] not in whole][:-_MOST_WITHOUT_ROWS]:
                del self._standing[place]
        self._groups = set(whole)

    def state_dict(self) -> dict[str, Any]:
        """What stands, and what has been learned of the stream, as plain JSON values."""

        def plain(value: Any) -> Any:
            return str(value) if isinstance(value, float) and not math.isfinite(value) else key_to_json(value)

        with self._lock:
            return {
                "version": 1,
                "standing": [
                    [
                        *map(plain, dataclasses.astuple(alert)[:5]),
                        alert.interval and list(map(plain, alert.interval)),
                        plain(alert.limit),
                        alert.count,
                    ]
                    for alert in self._standing.values()
                ],
                "variations": [
                    [key, plain(group), *vars(each).values()] for (key, group), each in self._variations.items()
                ],
                "last_pane": self._last_pane,
            }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, as after a restart. The alerts of rules that are no longer here are dropped."""
        with damage_as_format_error():
            if state["version"] != 1:
                raise FormatError("this state of alerts needs a newer streammetrics. Upgrade it")
            standing = {}
            for text, group, status, metric, value, interval, limit, count in state["standing"]:
                rule, ends = AlertRule.parse(text), interval and (float(interval[0]), float(interval[1]))
                if rule in self._rules and status in (FIRING, NO_DATA):
                    key = key_from_json(group)
                    standing[rule, key] = Alert(
                        text, key, status, str(metric), float(value), ends, float(limit), int(count)
                    )
            variations = {
                (str(key), key_from_json(group)): Variation(
                    abs(float(mean)), abs(int(count)), value and float(value), float(rows) or 1.0
                )
                for key, group, mean, count, value, rows in state["variations"]
            }
            last_pane = state["last_pane"] and int(state["last_pane"])
        with self._lock:
            self._standing, self._variations, self._last_pane = standing, variations, last_pane

    def __repr__(self) -> str:
        return f"Alerts({list(map(str, self._rules))!r}, false_alarm={self._false_alarm:g})"


def check_with(alerts: Alerts, source: Any, pending: int = 0, looks: int = LOOKS) -> list[Alert]:
    """`check` for the command line, which joins labels itself, and may know how many looks there will be."""
    return alerts._check(source, pending, looks)


def _key(task: Task, name: str) -> str:
    """A rule's metric as the task spells it. Only a user's own may have capitals."""
    for key in (name, ALIASES.get(name.lower(), name.lower())):
        if key in task.metrics or key in COUNTS:
            return key
    raise InputError(f"a rule cannot be checked: {why_absent(task, key)}")


def _look(source: Any, names: list[str] | None, last_pane: int | None) -> Look:
    """Without `names`, the whole window with every statistic."""
    accumulator = source.snapshot() if hasattr(source, "snapshot") else source
    if isinstance(accumulator, Result):
        return Look([{None: snapshot_of(accumulator)}], skipped=accumulator.skipped, late=accumulator.late)
    if not isinstance(accumulator, Accumulator) or len(task_of(accumulator).inputs) > 2:
        raise InputError(f"alerts take one model's accumulator, Shared or Result, not {brief(source)}")
    if names is None:
        groups = {key: snapshot_of(result) for key, result in accumulator.compute_groups().items()}
        return Look([groups | {None: snapshot_of(accumulator.compute())}])
    return look_at(accumulator, {_key(task_of(accumulator), name) for name in names} - set(COUNTS), last_pane)


def _references(rule: AlertRule, scopes: Scopes | None) -> tuple[str, Scopes]:
    """The reference's own key for a rule's metric, and the groups that have a value of it."""
    if scopes is None:
        raise InputError(f"the rule {str(rule)!r} needs reference=: an accumulator or a Result, say of validation")
    task, name = scopes[None].task, rule.metric.lower()
    if name in COUNTS:
        if name != "count":
            raise InputError(f"a reference has no {name!r} to follow. Give {str(rule)!r} a number")
        return name, scopes
    name = (
        rule.metric if rule.metric in task.metrics else name if name in task.metrics else name.removeprefix(ESTIMATED)
    )
    if name not in task.metrics:  # it may still have the statistics
        wider = task.with_settings(task.settings, [*task.asked.values(), name])
        task = wider if wider.needs == task.needs else task
    key = _key(task, name)
    scopes = {group: Snapshot(task, s.labels, s.bundle, s.slot, s.group) for group, s in scopes.items()}
    if math.isnan(scopes[None].value(key)):
        raise InputError(f"the reference has no value of {key!r} for the rule {str(rule)!r}: it has too few rows")
    return key, {group: s for group, s in scopes.items() if not math.isnan(s.value(key))}
