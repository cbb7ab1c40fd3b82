"""What changed, when, and in which group.

A search picks a stretch, allowing for all that it could have picked and for the log's ordinary variation. The rows of
that stretch are then pooled and held against the rest, and only a difference that passes both is a finding.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import streammetrics as sm
from streammetrics._cli.page import search
from streammetrics._cli.page.course import Course, Stream
from streammetrics._cli.page.series import Series, columns_for, metric_of, scale_of, series_of
from streammetrics._cli.report import Report, group_name, interval
from streammetrics._metrics.drift import ESTIMATED
from streammetrics._metrics.reference import FEWEST_GROUP_ROWS
from streammetrics._results.result import interval_if_any, snapshot_of

#: The odds that a search must reach, and the chance of error in what follows. Several searches share them.
_ODDS, _CHANCE = 30, 0.005
#: By convention, a smaller PSI is no shift.
SLIGHT_SHIFT = 0.1
_ROWS_FOR_PSI = 200
#: How many groups are pooled and given intervals, of those that seem to have changed most.
_MOST_GROUPS = 12


@dataclasses.dataclass(frozen=True)
class Change:
    """From the rest of the log to a stretch of it or, without `places`, from the reference to the report."""

    key: str
    #: The key of a group, or `...` for all rows.
    group: Any
    before: float
    after: float
    #: The 95% interval of the difference, widened for the log's ordinary variation.
    low: float
    high: float
    #: Whether it is more than chance, given all that was searched, and large enough to tell of.
    sure: bool
    #: 1 for the better, -1 for the worse, and 0 if the metric has no better side.
    gain: int
    rows: int
    places: range | None = None
    #: Whether ordinary points follow the stretch.
    over: bool = False
    gradual: bool = False

    @property
    def least(self) -> float:
        """The size that it surely has, so that a small group does not lead by chance."""
        return max(self.low, -self.high)


class Shift(NamedTuple):
    """A stretch whose predictions are unlike the reference's, or without `places`, all those of the report."""

    group: Any
    places: range | None
    result: sm.Result
    ends: tuple[float, float]
    #: The PSI of the other points, if there are any.
    otherwise: float = math.nan


@dataclasses.dataclass
class Findings:
    #: The metric that speaks for the model, of the labelled rows and as an estimate. None without such rows.
    lead: str | None = None
    estimate: str | None = None
    #: How many times as uncertain the log's mean is as independent rows would make it.
    excess: float = 1.0
    standing: Change | None = None
    #: Of all rows, the plainest first.
    changes: list[Change] = dataclasses.field(default_factory=list)
    #: The later half of the log against the earlier, if it could be searched.
    halves: Change | None = None
    #: One for each group that changed most, the sure ones first.
    groups: list[Change] = dataclasses.field(default_factory=list)
    shifts: list[Shift] = dataclasses.field(default_factory=list)
    #: From the estimate to the measured value, where both are of the same rows.
    miss: Change | None = None
    #: How many groups changed for sure, or seem to, beyond those that were kept.
    more_groups: bool = False

    @property
    def sure(self) -> list[Change]:
        return [each for each in (*self.changes, *self.groups) if each.sure]


def find(report: Report, course: Course) -> Findings:
    found = Findings(_lead(report), _estimate(report))
    measured = course.measured if found.lead else None
    if measured and found.lead:
        others = [key for key in report.headlines if key != found.lead and metric_of(report.result, key).better]
        _search_all_rows(found, course, measured, found.lead, others)
    if course.drift and found.estimate:
        _search_all_rows(found, course, course.drift, found.estimate, [])
    for stream, key in ((measured, found.lead), (course.drift, found.estimate)):
        if stream and key and len(course.spans) > 1:
            found.groups += _of_groups(found, course, stream, key)
    _hold_against_reference(found, report)
    found.groups.sort(key=lambda each: (not each.sure, each.sure and each.places is None, -each.least))
    distinct = list({_name(each.group): each for each in reversed(found.groups)}.values())
    found.groups = sorted(distinct, key=lambda each: (not each.sure, -each.least))
    found.more_groups = sum(each.sure for each in found.groups) >= _MOST_GROUPS
    del found.groups[_MOST_GROUPS:]
    found.shifts = list(_shifts(report, course))
    return found


def _name(group: Any) -> Any:
    return group if group is ... else group_name(group)


def _lead(report: Report) -> str | None:
    """The first headline that has a better side and an interval, failing which it needs neither."""
    result = report.result
    if not (report.takes_labels and result.count):
        return None
    usable = (key for key in report.headlines if scale_of(result, key))
    first = next(usable, None)
    if first is None or metric_of(result, first).better:
        return first or report.headlines[0]
    return next((key for key in usable if metric_of(result, key).better), first)


def _estimate(report: Report) -> str | None:
    if report.drift is None or not report.drift.count:
        return None
    keys = [*(ESTIMATED + key for key in report.headlines[:1]), *report.drift_headlines]
    return next((key for key in keys if key.startswith(ESTIMATED) and key in report.drift), None)


def contrast(
    before: sm.Result, after: sm.Result, key: str, group: Any = ..., excess: float = 1.0, among: int = 1
) -> Change | None:
    """By Newcombe's method, for a difference picked from `among`. An estimate may face the metric it stands for."""
    first, second = (key if key in each else key.removeprefix(ESTIMATED) for each in (before, after))
    if first not in before or not (before.count and after.count):
        return None
    a, b = snapshot_of(before).value(first), snapshot_of(after).value(second)

    def ends(level: float, widened: float) -> tuple[float, float]:
        of_a, of_b = interval_if_any(before, first, level), interval_if_any(after, second, level)
        if of_a is None or of_b is None:
            return math.nan, math.nan
        below, above = math.hypot(b - of_b[0], of_a[1] - a), math.hypot(of_b[1] - b, a - of_a[0])
        return b - a - widened * below, b - a + widened * above

    low, high = ends(0.95, excess)
    if not math.isfinite(high - low):
        return None
    sure = low > 0 or high < 0
    if sure:
        least, most = ends(1 - _CHANCE / among, 1.0)
        scale = scale_of(before, first) or scale_of(after, second)
        sure = (least > 0 or most < 0) and scale is not None and abs(scale(b) - scale(a)) >= search.LEAST_CHANGE
    lowest, highest = (metric := metric_of(after, second)).limits
    gain = metric.better * (1 if b > a else -1)
    return Change(
        key, group, a, b, max(low, lowest - highest), min(high, highest - lowest), bool(sure), gain, after.count
    )


def _changes(
    stream: Stream, key: str, group: Any, series: Series, stretches: Sequence[search.Stretch], among: int
) -> list[Change]:
    taken = [series.places(each.first, each.stop) for each in stretches]
    rest = [place for place in range(len(stream)) if not any(place in places for places in taken)]
    found = []
    for stretch, places in zip(stretches, taken, strict=True):
        usual, inside = stream.pooled(rest, group), stream.pooled(places, group)
        change = contrast(usual, inside, key, group, stretch.excess, among * len(series.columns))
        if change and change.sure:
            later = np.flatnonzero(np.isfinite(series.values[stretch.stop :])) + stretch.stop
            over = bool(later.size) and series.columns[later[0]].start in rest
            found.append(dataclasses.replace(change, places=places, over=over, gradual=stretch.gradual))
    return found


def _labelled(course: Course, places: range | None, group: Any) -> bool:
    """Whether labels have come for most of these rows, so that an estimate has nothing to add."""
    if not (course.measured and course.drift and places):
        return False
    return 2 * course.measured.pooled(places, group).count > course.drift.pooled(places, group).count


def _search_all_rows(found: Findings, course: Course, stream: Stream, lead: str, others: Sequence[str]) -> None:
    """The other metrics are searched only if the lead shows nothing, since they mostly tell the same story."""
    for key in (lead, *others) if len(course.spans) > 1 else ():
        if (series := series_of(course, stream, key)) is None or np.isfinite(series.values).sum() < 2:
            continue
        among = 1 if key == lead else 2 * len(others)
        stretches = search.stretches(series.values, series.rows, _ODDS * among)
        changes = _changes(stream, key, ..., series, stretches, among)
        if key == lead and found.halves is None:
            steady = series.values.copy()
            for stretch in stretches:
                steady[stretch.first : stretch.stop] = math.nan
            found.excess = search.excess_of_mean(steady, series.rows)
            found.halves = _in_stretch(stream, key, ..., _later_half(stream), found.excess)
        if stream is course.drift:
            told = {place for each in found.changes for place in each.places or ()}
            changes = [
                each
                for each in changes
                if not _labelled(course, each.places, ...) and told.isdisjoint(each.places or ())
            ]
        if changes:
            found.changes += changes
            return


def _later_half(stream: Stream) -> range:
    rows = np.cumsum([point.count for point in stream.points])
    return range(int(np.argmin(np.abs(rows[:-1] - rows[-1] / 2))) + 1, len(rows))


def _outside(stream: Stream, places: range) -> list[int]:
    return [place for place in range(len(stream)) if place not in places]


def _in_stretch(stream: Stream, key: str, group: Any, places: range, excess: float) -> Change | None:
    """A difference that no search picked, and so is no finding."""
    change = contrast(stream.pooled(_outside(stream, places), group), stream.pooled(places, group), key, group, excess)
    return change and dataclasses.replace(change, places=places, sure=False)


def _of_groups(found: Findings, course: Course, stream: Stream, lead: str) -> Iterator[Change]:
    """Each group's own change. One with none is seen in the stretch where all rows changed, or the later half."""
    if len(stream.groups) < 2:
        return
    estimated, among = stream is course.drift, len(stream.groups)
    overall = next((each for each in found.changes if each.key.startswith(ESTIMATED) == estimated), None)
    kept = stream.pooled((), stream.groups[0])
    key = next((key for key in (overall.key if overall else lead, lead) if key in kept), next(iter(kept)))
    common = overall.places if overall and overall.places else _later_half(stream)
    if overall is None:
        key = lead if lead in kept else key
    outside, picked, ranked = _outside(stream, common), [], []
    for group in stream.groups:
        if (series := series_of(course, stream, key, group)) is None:
            continue
        if stretches := search.stretches(series.values, series.rows, _ODDS * among):
            picked.append((_strength(series, stretches[0]), group, series, stretches))
        sides = stream.pooled(outside, group), stream.pooled(common, group)
        gap = np.diff(series.scale([snapshot_of(side).value(key) for side in sides]))[0]
        if np.isfinite(gap):
            ranked.append((abs(gap) - 2 * math.sqrt(sum(1 / side.count for side in sides)), group, series))
    for _, group, series, stretches in sorted(picked, key=lambda each: -each[0])[:_MOST_GROUPS]:
        changes = _changes(stream, key, group, series, stretches, among)
        yield from (each for each in changes if not (estimated and _labelled(course, each.places, group)))
    if estimated and _labelled(course, common, ...):
        return
    for _, group, series in sorted(ranked, key=lambda each: -each[0])[:_MOST_GROUPS]:
        inside = np.array([column.start in common or column[-1] in common for column in series.columns])
        excess = search.excess_of_mean(np.where(inside, math.nan, series.values), series.rows)
        if overall is None:
            change = _in_stretch(stream, key, group, common, excess)
        elif change := contrast(stream.pooled(outside, group), stream.pooled(common, group), key, group, excess, among):
            # The stretch is known by now, so a group needs less evidence for having a part in it.
            sure = change.sure and (change.after > change.before) == (overall.after > overall.before)
            change = dataclasses.replace(change, places=common, over=overall.over, sure=sure)
        if change:
            yield change


def _strength(series: Series, stretch: search.Stretch) -> float:
    """The size of the change, less its likely error."""
    known, inside = np.isfinite(series.values), np.zeros(len(series.rows), bool)
    inside[stretch.first : stretch.stop] = True
    sides = [known & inside, known & ~inside]
    if not sides[1].any():
        return 0.0
    means = [np.average(series.values[side], weights=series.rows[side]) for side in sides]
    return float(abs(means[0] - means[1]) - 2 * math.sqrt(sum(1 / series.rows[side].sum() for side in sides)))


def _hold_against_reference(found: Findings, report: Report) -> None:
    both = found.lead and found.estimate == ESTIMATED + found.lead
    if both and found.estimate and report.drift is not None and report.result.count >= 0.95 * report.drift.count:
        found.miss = _strictly(report.drift, report.result, found.estimate, ..., found.excess, 1)
    # Where few labels have come, they may be unlike the rest.
    few = report.drift is not None and 2 * report.result.count < report.drift.count
    if found.estimate and report.drift is not None and (few or not found.lead):
        key, whole, groups = found.estimate, report.drift, report.drift_groups
    elif found.lead:
        key, whole, groups = found.lead, report.result, report.groups
    else:
        return
    if report.reference is None:
        return
    found.standing = _strictly(report.reference, whole, key, ..., found.excess, 1)
    if found.standing and len(groups) > 1:
        fewest = FEWEST_GROUP_ROWS if key.startswith(ESTIMATED) else 1
        own = {name: each for name, each in report.reference_groups.items() if name in groups and each.count >= fewest}
        for name in _furthest(own, groups, key):
            if change := _strictly(own[name], groups[name], key, name, found.excess, len(own)):
                found.groups.append(change)


def _strictly(before: sm.Result, after: sm.Result, key: str, group: Any, excess: float, among: int) -> Change | None:
    """Where no search has allowed for the log's ordinary variation, the test itself must."""
    change = contrast(before, after, key, group, excess, among)
    if change is None or not change.sure:
        return change
    reach = abs(change.after - change.before) - change.least
    needed = math.sqrt(2 * math.log(among / _CHANCE)) - 0.45  # the normal quantile, nearly
    return dataclasses.replace(change, sure=abs(change.after - change.before) > reach * needed / 1.96)


def _furthest(before: Mapping[str, sm.Result], after: Mapping[str, sm.Result], key: str) -> list[str]:
    def gap(name: str) -> float:
        a, b = before[name], after[name]
        size = abs(snapshot_of(b).value(key) - snapshot_of(a).value(key.removeprefix(ESTIMATED)))
        return size / math.sqrt(1 / a.count + 1 / max(b.count, 1)) if math.isfinite(size) else -1

    return sorted(before, key=gap, reverse=True)[:_MOST_GROUPS]


def _shifts(report: Report, course: Course) -> Iterator[Shift]:
    """Of all rows, and then of the groups that have moved furthest. It goes by size, since any stream differs."""
    if report.drift is None or "psi" not in report.drift:
        return
    stream = course.drift
    if stream is None or len(stream) < 2:
        candidates = [(name, None, each) for name, each in report.drift_groups.items()]
        whole: list[tuple[Any, range | None, sm.Result]] = [(..., None, report.drift)]
    else:
        candidates = [each for group in stream.groups for each in _heaviest(course, stream, group)]
        whole = list(_heaviest(course, stream, ...))
    candidates.sort(key=lambda each: -_surplus(each[2]))
    for group, places, result in [*whole, *candidates[: _MOST_GROUPS * (len(report.drift_groups) > 1)]]:
        ends = interval(result, "psi", thorough=True) if _surplus(result) > 0 else None
        if ends and ends[0] > SLIGHT_SHIFT:
            rest = stream.pooled(_outside(stream, places), group)["psi"] if stream and places else math.nan
            yield Shift(group, places, result, ends, rest)


def _surplus(result: sm.Result) -> float:
    """Chance alone gives a PSI of about 9 / n, and seldom five times that."""
    return result["psi"] - SLIGHT_SHIFT - 45 / result.count if result.count else -math.inf


def _heaviest(course: Course, stream: Stream, group: Any) -> Iterator[tuple[Any, Any, sm.Result]]:
    columns = columns_for(course, stream, group, _ROWS_FOR_PSI)
    results = [stream.pooled(column, group) for column in columns]
    gains = [each.count * (each["psi"] - SLIGHT_SHIFT) - 12 if each.count else 0 for each in results]
    if stretch := search.heaviest(np.array(gains)):
        places = range(columns[stretch.first].start, columns[stretch.stop - 1].stop)
        yield group, places, stream.pooled(places, group)
