"""Everything that `eval` and `watch` have gathered from a log."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

import streammetrics as sm
from streammetrics._cli.alerts import Rule
from streammetrics._cli.job import Job
from streammetrics._cli.late_labels import LateLabels
from streammetrics._cli.logs.block import BadRow, Block, LogError
from streammetrics._cli.periods import Periods, Trend
from streammetrics._cli.report import Report, named_groups, stretch
from streammetrics._cli.shelf import Shelf
from streammetrics._cli.values.interpreter import Arrays, Interpreter, Spelling, take
from streammetrics._errors import InputError
from streammetrics._serving.join import JoinStatus, Limits
from streammetrics._serving.memory import MemoryJoin
from streammetrics._tasks.interface import add_skipped

_MOST_WARNINGS = 5
_QUIET_SECONDS = 60
_MOST_CURVES = 20


@dataclasses.dataclass(frozen=True)
class Policy:
    """The options that may change between one run of `watch` and the next."""

    spelling: Spelling
    rules: tuple[Rule, ...]
    skip_bad: bool
    limits: Limits
    charts: bool
    live: bool


class Monitor:
    def __init__(self, job: Job, policy: Policy, warn: Callable[[str], None]) -> None:
        self.job, self.policy, self._warn = job, policy, warn
        self.interpreter = Interpreter(job, policy.spelling, live=policy.live)
        self.skipped = self.position = 0
        self.newest = -math.inf
        self._warnings, self._warnings_since = 0, time.monotonic()
        self._told: set[str] = set()
        self.late_labels = None
        #: As of the last report. Other threads read this, and never the join itself.
        self.join_status: JoinStatus | None = None
        if job.id:
            optional = {"sample_weight": job.weight, "group": job.group, "time": job.time or policy.live}
            fields = ["line", "y_pred", *(name for name, used in optional.items() if used)]
            self.late_labels = LateLabels(fields, MemoryJoin(policy.limits))
        self.begin()

    def begin(self) -> None:
        """Make the empty accumulators, for the classes that are known by now."""
        job = self.job
        classes = self.interpreter.fixed_classes
        self.total = job.accumulator(classes)
        self.template = job.accumulator(classes, windowed=False)
        boundaries = job.boundaries
        shelf = None if self.policy.live else Shelf()  # `watch` keeps few periods, and saves them often
        self.periods = Periods(self.template, boundaries, job.span, shelf) if boundaries else None
        timed = bool(job.time) or self.policy.live
        self.trend = Trend(self.template, timed=timed) if self.policy.charts and not boundaries else None
        # The page's curves need a sketch for each class, which is not among the default metrics.
        self.curves = None
        ranked = job.scores_each_class and len(classes) <= _MOST_CURVES
        if ranked and self.policy.charts and not self.policy.live:
            self.curves = dataclasses.replace(job, metrics=("roc_auc_macro",)).accumulator(classes)

    def add(self, block: Block, *, labels: bool = False) -> None:
        """Count a block of the log or, if `labels`, of the log of labels."""
        truth = labels or not self.job.id
        for part in self.interpreter.rows_in(block, truth=truth, predictions=not labels):
            classes = self.interpreter.fixed_classes
            if truth and not self.position:
                self.interpreter.respell_classes(part)
            batch = self.interpreter.convert(part, truth=truth, predictions=not labels)
            if self.interpreter.fixed_classes != classes:
                self.begin()
            if self.policy.live and not labels and "time" not in batch:
                batch["time"] = np.full(len(batch["line"]), time.time())
            if self.late_labels and len(batch["line"]):
                batch = self.late_labels.add(batch, self._join_clock())
            self._count(batch, block)
        self._deal_with_rejects(block)
        for line, text in block.doubts[:_MOST_WARNINGS]:
            self.warn_once(text, f"{block.place(line)}: ")

    def warn_once(self, text: str, place: str = "") -> None:
        if text not in self._told:
            self._told.add(text)
            self._warn(place + text)

    def _join_clock(self) -> float:
        """A finished log does not say when its labels came, so no time passes while it is read."""
        return time.time() if self.policy.live else 0.0

    def _count(self, batch: Arrays, block: Block) -> None:
        while len(batch["line"]):
            arguments = self._arguments(batch)
            try:
                self.total.update(**arguments, time=batch["time"] if self.job.span else None)
            except InputError as error:
                batch = take(batch, ~self._reject(batch, block, error))
                continue
            count = len(batch["line"])
            times = batch["time"] if "time" in batch else np.arange(self.position, self.position + count)
            for panes in (self.periods, self.trend):
                if panes is not None:
                    panes.add(arguments, times)
            if self.curves is not None:
                self.curves.update(**(arguments | {"group": None}), time=times)
            self.position += count
            self.newest = max(self.newest, float(times.max()))
            return

    def _arguments(self, batch: Arrays) -> Arrays:
        arguments: Arrays = {
            name: batch[name] for name in ("y_true", "y_pred", "sample_weight", "group") if name in batch
        }
        if self.job.profile.truth == "class":
            for name in ("y_true", "y_pred") if self.job.kind == "labels" else ("y_true",):
                arguments[name] = self.interpreter.labels.decode(arguments[name])
        return arguments

    def _reject(self, batch: Arrays, block: Block, error: InputError) -> np.ndarray:
        """The rows that the accumulator has no room for. The converter has caught every other fault."""
        if error.argument != "group":
            raise error
        known = set(self.total.compute_groups())
        arriving = [key for key in dict.fromkeys(batch["group"].tolist()) if key not in known]
        surplus = {*arriving[max(0, self.job.max_groups - len(known)) :], error.value}
        wrong = np.array([key in surplus for key in batch["group"].tolist()])
        problem = f"there are more than {self.job.max_groups:,} groups. Raise --max-groups, or group more coarsely"
        found = zip(batch["line"][wrong].tolist(), batch["group"][wrong], strict=True)
        block.rejects.add_many(int(wrong.sum()), (BadRow(line, self.job.group[0], key, problem) for line, key in found))
        return wrong

    def _deal_with_rejects(self, block: Block) -> None:
        if not block.rejects.count:
            return
        if not self.policy.skip_bad:
            message = block.describe(block.rejects.first[0])
            raise LogError(f"{message}\nTo count bad rows and go on, pass --skip-bad.")
        self.skipped += block.rejects.count
        if self.policy.live and time.monotonic() > self._warnings_since + _QUIET_SECONDS:
            self._warnings, self._warnings_since = 0, time.monotonic()
        for row in block.rejects.first[: max(0, _MOST_WARNINGS - self._warnings)]:
            self._warn(f"skipped {block.describe(row)}")
        if self._warnings <= _MOST_WARNINGS < self._warnings + block.rejects.count:
            self._warn("more bad rows are counted in 'skipped' but not listed")
        self._warnings += block.rejects.count

    def snapshot(self) -> sm.Accumulator:
        """A copy of the accumulator, with the bad rows in its `skipped`."""
        copy = self.total.copy()
        add_skipped(copy, self.skipped)
        return copy

    def now(self) -> float:
        return self.newest if self.job.time else time.time()

    def report(self) -> Report:
        """On all rows, or on the window."""
        report = self._report(self.total)
        span = self.job.span
        if span is not None:
            report.late = report.result.late
            if math.isfinite(now := self.now()):
                report.start, report.end = stretch(sm.TimeWindow(span), now)
        return report

    def report_period(self, end: float, *, grouped: bool = True) -> Report:
        assert self.periods is not None
        start, accumulator = self.periods.ending_at(end)
        return self._report(accumulator, grouped).covering(start, end, self.periods.boundaries.zone)

    def _report(self, accumulator: sm.Accumulator, grouped: bool = True) -> Report:
        job = self.job
        title = job.task.capitalize() + (f", last {job.window}" if job.span else "")
        if job.window and not job.span:
            title += f", last {int(job.window):,} rows"
        if self.late_labels:
            self.join_status = self.late_labels.join.status(self._join_clock())
        groups = named_groups(accumulator) if job.group and grouped else {}
        return Report(title, accumulator.compute(), groups, self.skipped, self.policy.rules, join=self.join_status)
