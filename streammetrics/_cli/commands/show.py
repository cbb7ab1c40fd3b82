"""`streammetrics show`."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import streammetrics as sm
from streammetrics._cli.commands.common import with_alerts
from streammetrics._cli.output import terminal
from streammetrics._cli.output.as_json import to_line
from streammetrics._cli.periods import Periods
from streammetrics._cli.report import Report, named_groups, stretch
from streammetrics._cli.state import Saved, read_saved
from streammetrics._errors import FormatError, InputError, MergeError, brief
from streammetrics._serving.reading import StoreReader, is_store
from streammetrics._settings.windows import TimeWindow, timed
from streammetrics._tasks.interface import task_of


def run(locations: Sequence[str], options: dict[str, Any]) -> bool:
    """Returns whether an alert fired."""
    source, first = _load(locations[0], options["name"])
    total, periods, sources, joined = first.total, first.periods, [source], collections.Counter(first.join)
    for location in locations[1:]:
        source, saved = _load(location, options["name"])
        try:
            total.merge(saved.total)
        except MergeError as error:
            raise MergeError(f"{source} cannot be merged with {sources[0]}: {error}") from None
        if periods and saved.periods and saved.periods.boundaries == periods.boundaries:
            periods.merge(saved.periods)
        elif periods:
            periods, errors = None, terminal.console(stderr=True)
            terminal.warn(errors, f"{source} lacks the periods of {sources[0]}, so none are shown")
        joined.update(saved.join)
        sources.append(source)

    settings, result, groups = task_of(total).settings, total.compute(), named_groups(total)
    rules = tuple(dict.fromkeys(options["alert"]))
    for rule in rules:
        if rule.metric not in result:
            raise InputError(f"--alert {rule}: the metrics that were saved are {', '.join(result)}")
    report = with_alerts(
        Report(
            settings.task.capitalize() + (f", {settings.window}" if settings.window else ""),
            result,
            groups if list(groups) != ["null"] else {},
            result.skipped,
            rules,
            late=result.late if timed(settings.window) else None,
            join=dict(joined) if any(joined.values()) else None,
        )
    )
    if isinstance(window := settings.window, TimeWindow):
        if window.clock == "wall":
            report.start, report.end = stretch(window, time.time())
        elif panes := total.history():
            report.start, report.end = stretch(window, (panes[-1][0] + window.step / 2).timestamp())
    by_period = list(_period_reports(report, periods, grouped=options["json"])) if periods else []
    if options["save"]:
        total.save(options["save"])
    if options["report"]:
        _write_page(options["report"], sources, report, by_period, total)
    if options["json"]:
        click.echo(to_line(report, by_period))
    else:
        terminal.print_report(terminal.console(), report, by_period)
    return bool(report.alerts)


def _period_reports(whole: Report, periods: Periods, *, grouped: bool) -> Iterator[Report]:
    """Alerts are not checked in these, or one bad day would fail every check for a year."""
    for end in periods.ends():
        start, accumulator = periods.ending_at(end)
        groups = named_groups(accumulator) if whole.groups and grouped else {}
        report = Report(whole.title, accumulator.compute(), groups, whole.skipped, whole.rules)
        yield report.covering(start, end, periods.boundaries.zone)


def _load(location: str, name: str | None) -> tuple[str, Saved]:
    if not is_store(location):
        with click.open_file(location, "rb") as file:
            start = file.read(2)  # so that a long log, given by mistake, is not read whole
            try:
                if start != b"PK":
                    raise FormatError("this is not a saved accumulator or a store. For a log, use `eval`")
                return location, read_saved(start + file.read())
            except FormatError as error:
                raise FormatError(f"{location}: {error}") from None
    store = StoreReader(location)
    names = store.names()
    if name not in names and not (name is None and len(names) == 1):
        advice = f"Choose one of {', '.join(map(brief, names))} with --name" if names else "It is empty"
        wanted = "no single accumulator" if name is None else f"nothing named {brief(name)}"
        raise InputError(f"{store.address} holds {wanted}. {advice}")
    pooled = store.read(name or names[0])
    return store.address, Saved(pooled.accumulator, pooled.join_status)


def _write_page(path: Path, sources: list[str], report: Report, periods: list[Report], total: sm.Accumulator) -> None:
    from streammetrics._cli.output import charts, page  # matplotlib is slow to load

    window, points = task_of(total).settings.window, page.period_points(periods)
    if isinstance(window, TimeWindow) and not points:
        step = window.step.total_seconds()
        points = [charts.Point(at.timestamp(), at.timestamp() + step, result) for at, result in total.history()]
    page.write_page(path, sources, report, periods, points)
