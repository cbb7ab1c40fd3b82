"""`streammetrics watch`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from rich.live import Live

from streammetrics._cli.alerts import Tracker
from streammetrics._cli.commands.common import make_monitor, periods_in_brief, sources, with_alerts, write_files
from streammetrics._cli.doubts import reversed_scores
from streammetrics._cli.logs.follow import follow
from streammetrics._cli.output import terminal
from streammetrics._cli.output.as_json import to_line
from streammetrics._cli.report import Report
from streammetrics._cli.state import Watched

# A backlog is read before the first report, which would otherwise judge rows long past, for this long and this
# many blocks. Time alone would not do, since compiling kernels can use it all.
_BACKLOG_SECONDS, _BACKLOG_TURNS = 1, 16
_POLL_SECONDS = 0.05
_FEWEST_TO_DOUBT = 100
#: More than a year of days.
_PERIODS_KEPT = 400


class _Pace:
    """Spaces a recurring chore out, and further if it proves slow, so that reading always keeps up."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._next = seconds, -math.inf

    def attempt(self, chore: Callable[[], None]) -> None:
        if time.monotonic() >= self._next:
            # By processor time, because waiting for a slow reader or a disk says nothing of the next turn.
            started = time.thread_time()
            chore()
            self._next = time.monotonic() + max(self._seconds, 2 * (time.thread_time() - started))


def run(path: str, options: dict[str, Any], stopped: Callable[[], bool]) -> bool:
    """Returns whether an alert fired on a log that came to its end."""
    with contextlib.ExitStack() as stack:
        return _Watch(path, options, stack).run(stopped)


class _Watch:
    def __init__(self, path: str, options: dict[str, Any], stack: contextlib.ExitStack) -> None:
        self._path, self._options, self._stack = path, options, stack
        self._out = terminal.console()
        errors = terminal.console(stderr=True)
        self._live: Live | None = None
        if self._out.is_terminal and not options["json"]:
            self._live = Live(console=self._out, auto_refresh=False, transient=True, redirect_stderr=False)
        # While a table is live, only its own console can print above it.
        self._warn = functools.partial(terminal.warn, self._out if self._live and errors.is_terminal else errors)
        self._monitor = monitor = make_monitor(options, self._warn, live=True)
        followers = {}
        for name, (paths, names, encoding, block_bytes, where) in sources([path], options, monitor.job).items():
            follower = follow(paths[0], names, encoding, block_bytes, self._warn, where.names or None)
            followers[name] = stack.enter_context(contextlib.closing(follower))
        self._watched = Watched(monitor, followers, Tracker(monitor.policy.rules))
        self._state: Path | None = options["state"]
        if self._state and self._state.exists():
            self._watched.restore(self._state)
        self._unsaved = self._unshown = True
        self._shown: object = None
        self._written: object = None

    def run(self, stopped: Callable[[], bool]) -> bool:
        followers = self._watched.followers
        if self._options["prometheus"]:
            from streammetrics._cli.output.exporter import serve

            host, port = self._options["prometheus"]
            self._stack.enter_context(serve(host, port, self._monitor))
        showing, saving, writing = _Pace(0.2), _Pace(0.2), _Pace(10)
        caught_up, turns, patience = False, 0, time.monotonic() + _BACKLOG_SECONDS
        with self._live or contextlib.nullcontext():
            while not stopped() and not all(follower.ended for follower in followers.values()):
                busy = self._read()
                turns += 1
                caught_up |= not busy or (turns > _BACKLOG_TURNS and time.monotonic() > patience)
                if caught_up:
                    showing.attempt(self._show)
                    saving.attempt(self._save)
                    writing.attempt(self._write_files)
                if not busy:
                    time.sleep(_POLL_SECONDS)
            for name, follower in followers.items():
                for block in follower.drain():
                    self._monitor.add(block, labels=name == "labels")
                    self._unsaved = self._unshown = True
            try:
                self._show(last=True)
            finally:
                self._save()
                self._write_files()
        if not self._options["json"]:
            terminal.print_report(self._out, with_alerts(self._monitor.report()), self._periods())
        return self._watched.tracker.ever_fired and not stopped()

    def _read(self) -> bool:
        """Take a block from the log that is furthest behind. Returns whether there was any."""
        followers = self._watched.followers
        for name, follower in sorted(followers.items(), key=lambda item: item[1].share):
            # Labels cannot be checked until the first list of scores has told what the classes are.
            early = name == "labels" and self._monitor.interpreter.awaits_classes and not followers["log"].ended
            blocks = None if follower.ended or early else follower.poll()
            if blocks is not None:
                for block in blocks:
                    self._monitor.add(block, labels=name == "labels")
                self._unsaved = self._unshown = True
                return True
        return False

    def _show(self, last: bool = False) -> None:
        monitor = self._monitor
        told = self._tell_periods(last) if monitor.periods else False
        # With no new rows, the figures still move when a window slides or waiting labels expire.
        sliding = monitor.job.span is not None and not monitor.job.time
        if self._unshown or sliding or monitor.late_labels:
            self._unshown = False
            report = monitor.report()
            fingerprint = (monitor.position, report.result.count, report.skipped, report.join)
            if fingerprint != self._shown:
                self._shown = fingerprint
                for doubt in reversed_scores(monitor, report) if report.result.count >= _FEWEST_TO_DOUBT else ():
                    monitor.warn_once(doubt)
                if not monitor.periods:
                    told = self._tell(report)
                self._redraw(report)
        if told:  # so that a restart does not tell it again
            self._unsaved = True
            self._save()

    def _tell_periods(self, last: bool) -> bool:
        """Tell of each period once it is over. At the last, the open one is told as it stands."""
        assert self._monitor.periods is not None
        watched, now = self._watched, self._monitor.now()
        due = [end for end in self._monitor.periods.ends() if end > watched.reported and (last or end <= now)]
        for end in due:
            self._tell(self._monitor.report_period(end))
            if end <= now:
                watched.reported = end
        self._monitor.periods.keep_newest(_PERIODS_KEPT)
        return bool(due)

    def _tell(self, report: Report) -> bool:
        """Print the report with the alerts that have changed. Returns whether any have."""
        changes = list(self._watched.tracker.changes(report.result, report.groups))
        report = dataclasses.replace(report, alerts=changes)
        if self._options["json"]:
            click.echo(to_line(report))
            return bool(changes)
        if not self._live:
            self._out.print(terminal.one_line(report), soft_wrap=True)
        for line in terminal.alert_lines(report, dated=self._monitor.periods is not None):
            self._out.print(time.strftime("%Y-%m-%d %H:%M:%S"), line, soft_wrap=True)
        return bool(changes)

    def _redraw(self, report: Report) -> None:
        if self._live:
            view = terminal.live_view(self._out, with_alerts(report), self._periods(self._out.height))
            self._live.update(view, refresh=True)

    def _periods(self, most: int = _PERIODS_KEPT) -> list[Report]:
        return periods_in_brief(self._monitor, most)

    def _save(self) -> None:
        if self._state and self._unsaved:
            self._watched.save(self._state)
            self._unsaved = False

    def _write_files(self) -> None:
        if (self._options["save"] or self._options["report"]) and self._written != self._shown:
            report = with_alerts(self._monitor.report())
            write_files([self._path], self._options, self._monitor, report, self._periods())
            self._written = self._shown
