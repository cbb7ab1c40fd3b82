"""`Alerts`: which rules are breached, where, and what changed since the last look."""

from __future__ import annotations

import dataclasses
import math
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from streammetrics._alerts.evidence import Variation, is_past, standard_error
from streammetrics._alerts.looks import SHARE_OF_A_RUN, Look
from streammetrics._alerts.rules import COUNTS, AlertRule
from streammetrics._alerts.sources import look_at_source, reference_for, source_for
from streammetrics._declarations.metric import Snapshot
from streammetrics._errors import FormatError, InputError
from streammetrics._formulas.intervals import normal_quantile
from streammetrics._inference.single import method_of
from streammetrics._inputs.keys import Key, key_from_json, key_to_json
from streammetrics._results.result import Result, snapshot_of
from streammetrics._results.tables import as_text
from streammetrics._settings.checks import probability, several
from streammetrics._storage.container import damage_as_format_error

#: `false_alarm` is spread over this many looks.
LOOKS = 10_000
#: An alert recovers when a value at the limit would look so good with at most this chance.
_RECOVERY_CHANCE = 0.005
#: Of the alerts whose group has no rows any more, the oldest are forgotten past this many.
_MOST_WITHOUT_ROWS = 10_000
FIRING, RECOVERED, NO_DATA = "firing", "recovered", "no data"
#: The verdict on an alert that stands, when a look shows neither that it is breached nor that it is over.
UNSURE = "unsure"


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


class Occasion(NamedTuple):
    """One look, with what the command line knows of it and an accumulator does not."""

    #: By name. A rule goes to one that has its metric, and `count` to the last.
    sources: Mapping[str, Any]
    #: `pending`, and any other count that the sources do not know.
    counts: Mapping[str, int] = {}
    #: How many looks there will be in all.
    looks: int = LOOKS
    #: The sources whose rows do not follow on from the last look's, and so say nothing of how the stream varies.
    out_of_turn: Collection[str] = ()
    #: If rows without a group are to be checked as a group, its name.
    ungrouped: Key = None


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
        self._false_alarm, self._lock = probability(false_alarm, "false_alarm", 0.05), threading.RLock()
        scopes = None if reference is None else look_at_source(reference, None).spans[0]
        self._references = {rule: reference_for(rule, scopes) for rule in self._rules if rule.follows_reference}
        self._standing: dict[tuple[AlertRule, Key], Alert] = {}
        #: By the source's name and the metric's, and by group.
        self._variations: dict[tuple[str, Key], Variation] = {}
        #: From the look before: the groups, each source's last complete pane, and for want of panes its values.
        self._groups: set[Key] = set()
        self._last_panes: dict[str, int | None] = {}
        self._totals: dict[str, tuple[Any, dict[tuple[str, Key], tuple[float, float]]]] = {}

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
        return check_with(self, Occasion({"": source}, {"pending": source.join_status().pending if asks else 0}))

    def _verdicts(self, occasion: Occasion) -> list[Alert]:
        names = [rule.metric for rule in self._rules]
        looks = {
            name: look_at_source(source, names, self._last_panes.get(name), occasion.ungrouped)
            for name, source in occasion.sources.items()
        }
        places = {rule: source_for(looks, rule) for rule in self._rules}
        measured = {
            name: dict.fromkeys(key for place, key in places.values() if place == name and key not in COUNTS)
            for name in looks
            if name not in occasion.out_of_turn
        }
        for name, keys in measured.items():
            self._learn_from_panes(name, looks[name], keys)
        tests = occasion.looks * max(sum(key not in COUNTS for _, key in places.values()), 1)
        verdicts: list[Alert | None] = []
        for rule, (name, key) in places.items():
            look, whole = looks[name], looks[name].spans[0]
            counts = {"skipped": whole[None].skipped, "late": whole[None].late, "pending": 0, **occasion.counts}
            gone = [group for standing, group in self._standing if standing == rule]
            for group in dict.fromkeys([None] if key in counts else [*whole, *gone, *self._groups]):
                if key in COUNTS:
                    rows = whole[group].totals.rows if group in whole else 0
                    verdicts.append(self._of_count(rule, key, group, counts.get(key, rows), rows))
                else:  # half of the chance goes to all rows together, and the groups share the rest
                    share = 1 if len(whole) == 1 else 2 if group is None else 2 * (len(whole) - 1)
                    chance = self._false_alarm / (tests * look.tests * share)
                    variation = self._variations.get((name + key, group), Variation())
                    verdicts.append(self._of_metric(rule, key, group, look, chance, variation))
        for name, keys in measured.items():
            self._learn_from_looks(name, occasion.sources[name], looks[name], keys)
        if len(measured) == len(looks):
            self._forget({group for look in looks.values() for group in look.spans[0]})
        return list(filter(None, verdicts))

    def _limit(self, rule: AlertRule, group: Key) -> tuple[float, tuple[Snapshot, str] | None]:
        if not rule.follows_reference:
            return rule.limit_for(0.0), None
        key, scopes = self._references[rule]
        own = scopes.get(group, scopes[None])
        if key in COUNTS:
            return rule.limit_for(own.totals.rows), None
        return rule.limit_for(own.value(key)), (own, key)

    def _of_count(self, rule: AlertRule, key: str, group: Key, value: int, rows: int) -> Alert | None:
        limit = self._limit(rule, group)[0]
        state = FIRING if rule.breached_by(value, limit) else RECOVERED
        told = state == FIRING or (rule, group) in self._standing
        return Alert(str(rule), group, state, key, value, None, limit, rows) if told else None

    def _of_metric(
        self, rule: AlertRule, key: str, group: Key, look: Look, chance: float, variation: Variation
    ) -> Alert | None:
        """None if it is not firing, and was not."""
        spans = [span[group] for span in look.spans if group in span]
        (limit, reference), standing = self._limit(rule, group), self._standing.get((rule, group))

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
            for s in look.runs(group, lambda s: rule.breached_by(s.value(key), limit)) if breaching else ():
                if is_past(s, key, limit, rule.direction, chance * SHARE_OF_A_RUN, variation, error):
                    return alert(FIRING, s)
            return None
        back = not breaching and is_past(spans[0], key, limit, -rule.direction, _RECOVERY_CHANCE, variation)
        return alert(RECOVERED if back else UNSURE, spans[0])

    def _note(self, alert: Alert) -> Iterator[Alert]:
        place = AlertRule.parse(alert.rule), alert.group
        before = self._standing.get(place)
        if alert.state == UNSURE:
            if before is not None and before.state == FIRING:
                self._standing[place] = dataclasses.replace(alert, state=FIRING)
            return
        if alert.state != RECOVERED:
            self._standing[place] = alert
        elif before is not None:
            del self._standing[place]
        if alert.state != (RECOVERED if before is None else before.state):
            yield alert

    def _variation(self, key: str, group: Key) -> Variation:
        return self._variations.get((key, group)) or self._variations.setdefault((key, group), Variation())

    def _learn_from_panes(self, name: str, look: Look, keys: Iterable[str]) -> None:
        if look.new_panes is None:
            return
        for pane in look.new_panes:
            for group, s in pane.items():
                for key in keys:
                    variation = self._variation(name + key, group)
                    variation.add(s.value(key), s.totals.effective_rows, look.spans[0][group], key)
        self._last_panes[name] = look.last_complete

    def _learn_from_looks(self, name: str, source: Any, look: Look, keys: Iterable[str]) -> None:
        """Without panes, the rows since the last look stand for one: all of them, unless the same source has grown."""
        if look.new_panes is not None:
            return
        last_source, earlier = self._totals.pop(name, (lambda: None, {}))
        earlier, totals = earlier if last_source() is source else {}, {}
        for group, s in look.spans[0].items():
            for key in keys:
                totals[key, group] = value, rows = s.value(key), s.totals.effective_rows
                before, had = earlier.get((key, group), (0.0, 0.0))
                if rows > had > 0:
                    value, rows = (value * rows - before * had) / (rows - had), rows - had
                if (value, rows) != (before, had):
                    self._variation(name + key, group).add(value, rows, s, key)
        if not isinstance(source, Result | Look):
            self._totals[name] = weakref.ref(source), totals

    def _forget(self, present: set[Key]) -> None:
        if not self._groups <= present:
            self._variations = {place: each for place, each in self._variations.items() if place[1] in present}
            for place in [place for place in self._standing if place[1] not in present][:-_MOST_WITHOUT_ROWS]:
                del self._standing[place]
        self._groups = present

    def state_dict(self) -> dict[str, Any]:
        """What stands, and what has been learned of the stream, as plain JSON values."""
        with self._lock:
            return {
                "version": 1,
                "standing": list(map(alert_to_json, self._standing.values())),
                "variations": [
                    [key, key_to_json(group), *vars(each).values()] for (key, group), each in self._variations.items()
                ],
                "last_panes": dict(self._last_panes),
            }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, as after a restart. The alerts of rules that are no longer here are dropped."""
        with damage_as_format_error():
            if state["version"] != 1:
                raise FormatError("this state of alerts needs a newer streammetrics. Upgrade it")
            stored = {
                (AlertRule.parse(each.rule), each.group): each for each in map(alert_from_json, state["standing"])
            }
            standing = {
                p: each for p, each in stored.items() if p[0] in self._rules and each.state in (FIRING, NO_DATA)
            }
            variations = {
                (str(key), key_from_json(group)): Variation(
                    abs(float(mean)), abs(int(count)), value and float(value), float(rows) or 1.0
                )
                for key, group, mean, count, value, rows in state["variations"]
            }
            last_panes = {str(name): pane and int(pane) for name, pane in state["last_panes"].items()}
        with self._lock:
            self._standing, self._variations, self._last_panes = standing, variations, last_panes

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no internal class, so that it opens in later releases."""
        references = {
            str(rule): (key, {group: Result(s) for group, s in scopes.items()})
            for rule, (key, scopes) in self._references.items()
        }
        return type(self), ((),), (list(map(str, self._rules)), self._false_alarm, references, self.state_dict())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rules, self._false_alarm, references, learned = state
        self._rules = list(map(AlertRule.parse, rules))
        self._references = {
            AlertRule.parse(rule): (key, {group: snapshot_of(result) for group, result in results.items()})
            for rule, (key, results) in references.items()
        }
        self.load_state_dict(learned)

    def __repr__(self) -> str:
        return f"Alerts({list(map(str, self._rules))!r}, false_alarm={self._false_alarm:g})"


def verdicts_on(alerts: Alerts, occasion: Occasion) -> list[Alert]:
    """What this look alone shows: each breach, and how the alerts that stand are doing. What stands is unchanged."""
    with alerts._lock:
        return alerts._verdicts(occasion)


def settle(alerts: Alerts, verdicts: Iterable[Alert]) -> list[Alert]:
    """Let these verdicts stand, and give those that change something."""
    with alerts._lock:
        return [change for verdict in verdicts for change in alerts._note(verdict)]


def check_with(alerts: Alerts, occasion: Occasion) -> list[Alert]:
    with alerts._lock:
        return settle(alerts, verdicts_on(alerts, occasion))


def limit_of(alerts: Alerts, rule: AlertRule) -> float:
    """For all rows together."""
    return alerts._limit(rule, None)[0]


def alert_to_json(alert: Alert) -> list[Any]:
    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, float) and not math.isfinite(value) else key_to_json(value)

    interval = alert.interval and list(map(plain, alert.interval))
    return [*map(plain, dataclasses.astuple(alert)[:5]), interval, plain(alert.limit), alert.count]


def alert_from_json(stored: Any) -> Alert:
    rule, group, state, metric, value, interval, limit, count = stored
    ends = interval and (float(interval[0]), float(interval[1]))
    return Alert(str(rule), key_from_json(group), str(state), str(metric), float(value), ends, float(limit), int(count))
