"""The tables that only the page has."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import streammetrics as sm
from streammetrics._cli.escaping import plain
from streammetrics._cli.output.grids import LONGEST_NAME, Grid, firing
from streammetrics._cli.output.text import figure, span, times
from streammetrics._cli.page import glossary, sentences
from streammetrics._cli.page.course import Course, Stream
from streammetrics._cli.page.findings import Change, Findings
from streammetrics._cli.page.series import metric_of, scale_of
from streammetrics._cli.report import Report, group_name, interval, moment
from streammetrics._metrics.drift import CAVEAT, ESTIMATED
from streammetrics._results.result import is_blurred, snapshot_of

_MOST_ROWS, _MOST_COLUMNS = 12, 16
#: A cell takes colour from this many standard errors, and has it all at this many.
_FAINTEST, _DEEPEST = 2.5, 9


class Tile(NamedTuple):
    key: str
    value: str
    notes: list[str]
    flagged: bool


def tiles(report: Report) -> list[Tile]:
    """The measured headlines with any estimates of them or, without labels, those of the drift."""
    alerted, drift, reference = firing(report), report.drift, report.reference
    result = report.result if report.result.count or drift is None else drift
    found = []
    for key in report.drift_headlines if result is drift else report.headlines:
        notes, plain_key = [span(interval(result, key, thorough=True))], key.removeprefix(ESTIMATED)
        if result.count and is_blurred(result, key):
            notes.append(f"blurred: exactly, {span(result.bounds(key))}")
        if drift is not None and ESTIMATED + key in drift:
            notes.append(f"estimated {figure(drift[ESTIMATED + key])}" + " for all rows" * (drift.count > result.count))
        if reference is not None and plain_key in reference and (result is not drift or key != plain_key):
            notes.append(f"reference {figure(reference[plain_key])}")
        if key == "psi" and result.count:  # it is mostly near 0, where an exponent would only alarm
            notes[0] = "0.1 is a slight shift"
        value = f"{result[key]:.4f}" if key == "psi" and result.count else figure(result[key])
        found.append(Tile(key, value, list(filter(None, notes)), (key, None) in alerted))
    return found


def noting_blur(grid: Grid | None, results: Iterable[sm.Result], keys: Sequence[str]) -> Grid | None:
    results = [each for each in results if each.count and not snapshot_of(each).is_exact()] if grid else []
    blurred = [key for key in keys if any(is_blurred(each, key) for each in results)]
    if grid is None or not blurred:
        return grid
    note = f"Values of {', '.join(blurred)} are blurred: the scores are too crowded for the sketch. Raise --max-bins."
    return dataclasses.replace(grid, note=" ".join(filter(None, [grid.note, note])))


def changed_groups(course: Course, found: Findings) -> Grid | None:
    if not found.groups:
        return None
    rows = [
        [
            plain(group_name(change.group), LONGEST_NAME),
            _verdict(change),
            *sentences.figures(change),
            change.key,
            sentences.when(course, change.places) if change.places else "against its reference",
            f"{change.rows:,}",
        ]
        for change in found.groups
    ]
    header = ["group", "verdict", "from", "to", "change", "95% interval", "metric", "when", "rows"]
    flagged = {index for index, change in enumerate(found.groups) if change.sure and change.gain < 0}
    note = (
        "Each group is held against itself, so one that was always weak does not lead. A verdict allows for the search."
    )
    stream = course.measured if found.lead else course.drift
    if stream and 1 < len(stream.groups) < stream.all_groups:
        note += f" Of {stream.all_groups:,} groups, {len(stream.groups):,} were followed through the log."
    if any(change.key.startswith(ESTIMATED) for change in found.groups):
        note += f" {CAVEAT}"
    return Grid("Groups that changed most", header, rows, flagged, note)


def _verdict(change: Change) -> str:
    return {1: "better", -1: "worse", 0: "changed"}[change.gain] if change.sure else "within chance"


class Cell(NamedTuple):
    text: str
    rows: int
    #: From -1 for much worse than the group's usual value to 1 for much better.
    shade: float = 0.0


class HeatMap(NamedTuple):
    title: str
    header: list[str]
    #: Of the last column.
    end: str
    rows: list[tuple[str, list[Cell]]]
    note: str


def groups_by_period(course: Course, found: Findings) -> list[HeatMap]:
    """Of the measured lead, and of the estimate or the drift where labels do not tell it all."""
    chosen = [(course.measured, found.lead)]
    if course.drift and course.measured and found.lead:
        everywhere = range(len(course.spans))
        if course.measured.pooled(everywhere).count >= 0.9 * course.drift.pooled(everywhere).count:
            return [_heat_map(course, course.measured, found.lead, found)] if len(course.measured.groups) > 1 else []
    chosen.append((course.drift, found.estimate or "psi"))
    return [
        _heat_map(course, stream, key, found) for stream, key in chosen if stream and key and len(stream.groups) > 1
    ]


def _heat_map(course: Course, stream: Stream, key: str, found: Findings) -> HeatMap:
    kept = stream.pooled((), stream.groups[0])
    key = key if key in kept else next(iter(kept))
    changes = {each.group: each for each in found.groups if each.sure and each.key == key and each.places}
    leading = [*changes, *(each.group for each in found.shifts if each.group in stream.groups)]
    groups = list(dict.fromkeys([*leading, *stream.groups]))[:_MOST_ROWS]
    columns = course.columns(math.ceil(len(course.spans) / _MOST_COLUMNS))
    edges = [*(course.spans[column.start][0] for column in columns), course.spans[-1][1]]
    *header, end = [f"{edge // 1000 + 1:,}" for edge in edges]
    if course.zone:
        *header, end = times([moment(edge / 1000).astimezone(course.zone) for edge in edges])
        years = [each[:5] for each in header]
        header[1:] = [each.removeprefix(year) for each, year in zip(header[1:], years, strict=False)]
    rows = [
        (plain(group_name(group), LONGEST_NAME), _cells(stream, key, group, columns, changes.get(group)))
        for group in groups
    ]
    note = "Red is worse than the group's usual value by more than chance, and blue is better."
    if key == "psi" or not metric_of(kept, key).better:
        note = "Red marks a shift." if key == "psi" else "Red is below the group's usual value, and blue is above."
    if len(groups) < stream.all_groups:
        note += f" Of {stream.all_groups:,} groups, these are any that changed, and the largest."
    note += f" {CAVEAT}" * key.startswith(ESTIMATED)
    title = f"{key} by group and " + ("period" if course.zone else "stretch of rows")
    return HeatMap(title, [f"from ({course.zone})" if course.zone else "from row", *header], end, rows, note)


def _cells(stream: Stream, key: str, group: Any, columns: Sequence[range], change: Change | None) -> list[Cell]:
    whole = stream.pooled(range(len(stream)), group)
    usual, scale = change.before if change else snapshot_of(whole).value(key), scale_of(whole, key)
    cells = []
    for result in (stream.pooled(column, group) for column in columns):
        value, shade = snapshot_of(result).value(key), 0.0
        if not math.isfinite(value):
            cells.append(Cell("", result.count))
            continue
        if key == "psi":
            shade = -min(max(value - 0.1 - 27 / result.count, 0) * 2, 1)
        elif scale and result.count >= 10:
            errors = float(scale(value) - scale(usual)) * math.sqrt(result.count) * (metric_of(whole, key).better or 1)
            depth = 0.15 + 0.85 * min((abs(errors) - _FAINTEST) / (_DEEPEST - _FAINTEST), 1)
            shade = math.copysign(depth, errors) if abs(errors) > _FAINTEST else 0.0
        short = f"{value:.2f}" if value == 0 or 0.1 <= abs(value) < 10 or key == "psi" else f"{value:.3g}"
        cells.append(Cell(f"{value:,.0f}" if 100 <= abs(value) < 1e9 else short, result.count, shade))
    return cells


def meanings(report: Report) -> list[tuple[str, str]]:
    measured = [*report.headlines, *report.result] if report.takes_labels else []
    found = [(key, glossary.meaning(report.result, key)) for key in dict.fromkeys(measured)]
    if (drift := report.drift) is not None:
        for key in (key for key in drift if not key.startswith(ESTIMATED) or key in report.drift_headlines):
            found.append((key + ", of the drift" * (key in measured), glossary.meaning(drift, key, of_drift=True)))
    if report.caveat:
        found.append((ESTIMATED + "…", f"What any other metric should be, going by the scores. {report.caveat}"))
    return found
