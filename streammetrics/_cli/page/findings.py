"""What changed, when, and in which group.

A search picks a stretch, allowing for all that it could have picked and for the log's ordinary variation. The rows of
that stretch are then pooled and held against the rest, and only a difference that passes both is a finding.
"""

from __future__ import annotations

import dataclasses
import heapq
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
    #: The part of the stretch that went furthest, if it surely went further than the whole.
    peak: range | None = None

    @property
    def rose(self) -> bool:
        return self.after > self.before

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
    #: Whether more groups may have changed than were kept.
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
        if stream and key and len(stream) > 1 and len(stream.groups) > 1:
            _search_groups(found, course, stream, key)
    _hold_against_reference(found, report)
    found.groups = _one_each(found)
    found.more_groups = sum(each.sure for each in found.groups) >= _MOST_GROUPS
    del found.groups[_MOST_GROUPS:]
    found.shifts = list(_shifts(report, course))
    return found


def _one_each(found: Findings) -> list[Change]:
    """Of a group's changes, the best is sure, tells when, and is in the terms of the change in all rows."""
    key, best = found.changes[0].key if found.changes else found.lead, dict[str, Change]()
    for change in sorted(found.groups, key=lambda it: (not it.sure, not it.places, it.key != key, -it.least)):
        best.setdefault(group_name(change.group), change)
    return sorted(best.values(), key=lambda each: (not each.sure, -each.least))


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
    last = np.flatnonzero(np.isfinite(series.values))[-1]
    taken = [series.places(each.first, each.stop if each.stop <= last else len(series.columns)) for each in stretches]
    rest = [place for place in range(len(stream)) if not any(place in places for places in taken)]
    found = []
    for stretch, places in zip(stretches, taken, strict=True):
        usual, inside = stream.pooled(rest, group), stream.pooled(places, group)
        change = contrast(usual, inside, key, group, stretch.excess, among * len(series.columns))
        if change and change.sure:
            later = np.flatnonzero(np.isfinite(series.values[stretch.stop :])) + stretch.stop
            over = bool(later.size) and series.columns[later[0]].start in rest
            peak = _peak(series, stretch, change)
            found.append(dataclasses.replace(change, places=places, over=over, gradual=stretch.gradual, peak=peak))
    return found


def _peak(series: Series, stretch: search.Stretch, change: Change) -> range | None:
    inside = slice(stretch.first, stretch.stop)
    beyond = (series.values[inside] - series.scale(change.after)) * (1 if change.rose else -1)
    size = abs(series.scale(change.after) - series.scale(change.before))
    further = np.flatnonzero((beyond * np.sqrt(series.rows[inside]) > 4) & (beyond > size / 5))
    return series.columns[stretch.first + further[np.argmax(beyond[further])]] if further.size else None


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
            later = _later_half(stream)
            found.halves = contrast(stream.pooled(range(later.start)), stream.pooled(later), key, ..., found.excess)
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


def _trace_to_all_rows(found: Findings, course: Course, stream: Stream, key: str) -> None:
    """A group's change tells where to look, so its effect on all rows may show though their own search missed it."""
    own = [each for each in found.groups if each.sure and each.key == key and each.places]
    if not own or any(each.key == key for each in found.changes) or not (series := series_of(course, stream, key)):
        return
    cause = max(own, key=lambda each: each.least * each.rows)
    assert cause.places is not None
    excess = _excess_outside(series, cause.places)
    change = contrast(stream.pooled(_outside(stream, cause.places)), stream.pooled(cause.places), key, ..., excess)
    if change and change.sure and change.rose == cause.rose:
        elsewhere = [each for each in found.changes if set(cause.places).isdisjoint(each.places or ())]
        found.changes = [dataclasses.replace(change, places=cause.places, over=cause.over), *elsewhere]
        found.excess = min(found.excess, excess)


def _excess_outside(series: Series, places: range) -> float:
    inside = [column.start in places or column[-1] in places for column in series.columns]
    return search.excess_of_mean(np.where(inside, math.nan, series.values), series.rows)


def _later_half(stream: Stream) -> range:
    rows = np.cumsum([point.count for point in stream.points])
    return range(int(np.argmin(np.abs(rows[:-1] - rows[-1] / 2))) + 1, len(rows))


def _outside(stream: Stream, places: range) -> list[int]:
    return [place for place in range(len(stream)) if place not in places]


def _search_groups(found: Findings, course: Course, stream: Stream, lead: str) -> None:
    estimated, kept = stream is course.drift, stream.pooled((), stream.groups[0])
    overall = [each.key for each in found.changes if each.key.startswith(ESTIMATED) == estimated]
    key = next(key for key in (*overall, lead, *kept) if key in kept)
    series = {group: each for group in stream.groups if (each := series_of(course, stream, key, group))}
    own = _own_changes(stream, key, series)
    found.groups += [each for each in own if not (estimated and _labelled(course, each.places, each.group))]
    _trace_to_all_rows(found, course, stream, key)
    common = next((each for each in found.changes if each.key == key), None)
    if common or not (estimated and found.lead):
        found.groups += _parts_in(common, stream, key, series)


def _own_changes(stream: Stream, key: str, series: Mapping[Any, Series]) -> Iterator[Change]:
    found = {group: search.stretches(each.values, each.rows, _ODDS * len(series)) for group, each in series.items()}
    strengths = {group: _strength(series[group], stretches[0]) for group, stretches in found.items() if stretches}
    for group in heapq.nlargest(_MOST_GROUPS, strengths, strengths.__getitem__):
        yield from _changes(stream, key, group, series[group], found[group], len(series))


def _parts_in(common: Change | None, stream: Stream, key: str, series: Mapping[Any, Series]) -> Iterator[Change]:
    """What the groups did in the stretch where all rows changed or, if there is none, in the later half."""
    places = common.places if common and common.places else _later_half(stream)
    outside, strengths = _outside(stream, places), {}
    for group, each in series.items():
        sides = stream.pooled(outside, group), stream.pooled(places, group)
        before, after = each.scale([snapshot_of(side).value(key) for side in sides])
        if math.isfinite(before) and math.isfinite(after):
            strengths[group] = abs(after - before) - 2 * math.sqrt(sum(1 / side.count for side in sides))
    for group in heapq.nlargest(_MOST_GROUPS, strengths, strengths.__getitem__):
        sides, excess = (
            (stream.pooled(outside, group), stream.pooled(places, group)),
            _excess_outside(series[group], places),
        )
        if change := _strictly(*sides, key, group, excess, len(series)):
            # The stretch is known by now, so a group needs less evidence for having a part in it.
            sure = common is not None and change.sure and change.rose == common.rose
            yield dataclasses.replace(change, places=places, over=bool(common and common.over), sure=sure)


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
