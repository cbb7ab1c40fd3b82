"""Reports as tables. All text goes in as `Text`, so none of it is read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from streammetrics._cli.alerts import Alert
from streammetrics._cli.escaping import plain
from streammetrics._cli.output import grids
from streammetrics._cli.output.text import alert_line, figure, join_summary, summary, times
from streammetrics._cli.report import Report

MOST_PERIODS = 500
_MOST_GROUPS = 50
_MOST_ALERTS = 50
_GAP = 2
_FILE_WIDTH = 1000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which means an alert


def console(*, stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not made.is_terminal:
        made.width = _FILE_WIDTH
    return made


def warn(errors: Console, message: str) -> None:
    errors.print(Text(f"warning: {plain(message)}", "yellow"), soft_wrap=True)


def print_report(out: Console, report: Report, periods: Sequence[Report]) -> None:
    tables = (
        grids.metrics(report, list(report.result)),
        grids.confusion(report.result),
        grids.classes(report.result),
        grids.groups(report, _MOST_GROUPS),
        grids.periods(periods, MOST_PERIODS),
    )
    out.print(Group(*_heading(report), *_stack(tables, out.width)))
    lines = [line for each in (report, *periods) for line in alert_lines(each, dated=each is not report)]
    if lines:
        out.print()
    for line in lines[:_MOST_ALERTS]:
        out.print(line, soft_wrap=True)
    if len(lines) > _MOST_ALERTS:
        out.print(f"and {len(lines) - _MOST_ALERTS:,} more alerts, which --json lists")


def alert_lines(report: Report, *, dated: bool) -> Iterator[Text]:
    when = f", from {times([report.start])[0]}" if dated and report.start else ""
    for alert in report.alerts:
        yield _alert(alert, when)


def _alert(alert: Alert, when: str) -> Text:
    return Text(alert_line(alert) + when, "bold red" if alert.firing else "bold green")


def one_line(report: Report) -> Text:
    """For a log file, where a table cannot be redrawn."""
    parts = [summary(report), ", ".join(f"{name} {figure(report.result[name])}" for name in report.headlines)]
    return Text("; ".join([*parts, *([join_summary(report)] if report.join is not None else [])]))


def live_view(out: Console, report: Report, periods: Sequence[Report]) -> RenderableType:
    """As much as fits the screen."""
    heading = list(_heading(report))
    top = grids.metrics(report, report.headlines)
    room = out.height - len(heading) - len(top.rows) - 4
    confusion = grids.confusion(report.result)
    lists = bool(report.groups) + bool(periods)
    if confusion and len(confusion.rows) + 4 <= room - 9 * lists:
        room -= len(confusion.rows) + 4
    else:
        confusion = None
    each = max(1, room // max(lists, 1) - 4)
    tables = (top, confusion, grids.groups(report, each), grids.periods(periods, each))
    return Group(*heading, *_stack(tables, out.width))


def _heading(report: Report) -> Iterator[Text]:
    yield Text(plain(summary(report)), "bold")
    if report.join is not None:
        yield Text(join_summary(report))


def _stack(tables: Iterable[grids.Grid | None], width: int) -> Iterator[RenderableType]:
    for grid in tables:
        if grid is not None:
            yield Text()
            columns = _columns_that_fit(grid, width)
            cut = len(grid.header) - columns
            if grid.title:
                yield Text.assemble(
                    (grid.title, "bold"), (f" ({cut} more columns need a wider screen)" * bool(cut), "dim")
                )
            yield _table(grid, columns)


def _columns_that_fit(grid: grids.Grid, width: int) -> int:
    """Whole columns are left off, because a squeezed one would show figures cut short."""
    used = -_GAP
    for count, column in enumerate(zip(grid.header, *grid.rows, strict=True)):
        used += max(map(cell_len, column)) + _GAP
        if used > width and count >= 2:
            return count
    return len(grid.header)


def _table(grid: grids.Grid, columns: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False, header_style="")
    for index, name in enumerate(grid.header[:columns]):
        table.add_column(Text(name), justify="right" if index else "left", no_wrap=bool(index), overflow="fold")
    for index, row in enumerate(grid.rows):
        table.add_row(*map(Text, row[:columns]), style="red" if index in grid.flagged else None)
    return table
