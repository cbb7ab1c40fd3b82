"""What the commands share: turning options into a monitor, and writing the files asked for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from streammetrics._alerts.rules import COUNTS, AlertRule
from streammetrics._cli.alerts import through_periods, with_alerts
from streammetrics._cli.baseline import Baseline
from streammetrics._cli.commands.reference import read_reference
from streammetrics._cli.failures import relay_warnings
from streammetrics._cli.job import Job
from streammetrics._cli.late_labels import JOIN_BLOCK_BYTES
from streammetrics._cli.logs.block import BLOCK_BYTES
from streammetrics._cli.logs.where import Where
from streammetrics._cli.monitor import Monitor, Policy
from streammetrics._cli.page.material import material_of
from streammetrics._cli.report import Report
from streammetrics._cli.values.interpreter import Spelling
from streammetrics._errors import InputError
from streammetrics._inputs.times import duration
from streammetrics._metrics.drift import ESTIMATED
from streammetrics._serving.join import Limits

_DISTANCES = ("psi", "jensen_shannon")


class Source(NamedTuple):
    """One of the two logs: the predictions, or their labels."""

    paths: Sequence[str]
    columns: list[str]
    encoding: str
    block_bytes: int
    where: Where


def make_monitor(options: dict[str, Any], warn: Callable[[str], None], *, live: bool) -> Monitor:
    if bool(options["labels_from"]) != bool(options["id"]):
        raise InputError("--labels-from and --id go together")
    if options["label_id"] and not options["id"]:
        raise InputError("--label-id goes with --labels-from and --id")
    for flag in () if options["true"] else ("versus", "cluster", "labels_from"):
        if options[flag]:
            raise InputError(f"--{flag.replace('_', '-')} needs --true, the column of labels")
    if not (options["true"] or options["reference"]):
        raise InputError("Missing option '--true'. For a log without labels, give --reference")
    relay_warnings(warn)
    job = Job.from_flags(options)
    if not live and not job.time and (job.every or job.span):
        raise InputError(f"--{'every' if job.every else 'window'} needs --time, the column that says when")
    rules = tuple(dict.fromkeys(options["alert"]))
    ttl = duration(options["join_ttl"], "--join-ttl").total_seconds() if live else math.inf
    policy = Policy(
        Spelling(options["time_format"], options["timezone"], options["decimal"]),
        rules,
        options["skip_bad"],
        Limits(ttl, options["max_pending"], options["max_pending"]),
        charts=bool(options["report"] or options.get("serve")),
        live=live,
    )
    baseline = None
    if path := options["reference"]:
        job, baseline = read_reference(path, job, policy, options["encoding"], warn)
    job.check()
    monitor = Monitor(_with_metrics_of(rules, job, baseline), policy, warn, baseline)
    if rules:
        with_alerts(monitor.report())  # so that a rule which cannot be checked is refused before any reading
    return monitor


def _with_metrics_of(rules: Sequence[AlertRule], job: Job, baseline: Baseline | None) -> Job:
    kept = job.accumulator(job.classes, windowed=False).compute()
    drift = job.drift(baseline.spread).compute() if baseline and baseline.spread else {}
    missing = []
    for rule in rules:
        name = rule.metric
        if name == "pending" and not job.id:
            raise InputError(f"--alert {rule} needs --labels-from: 'pending' counts the rows that wait for a match")
        if name in _DISTANCES and rule.follows_reference:
            raise InputError(f"--alert {rule}: {name} is itself a distance from the reference, so give it a number")
        if name in COUNTS or (name in drift and not (job.true and name == "ks" and rule.direction < 0)):
            continue  # but a `ks` that is bad when it is low is the model's own
        if name in _DISTANCES or name.startswith(ESTIMATED):
            known = f"this reference gives {', '.join(drift) or 'no drift'}" if baseline else "it needs --reference"
            raise InputError(f"--alert {rule} cannot be checked: {known}")
        if not job.true:
            advice = f"use {ESTIMATED}{name}" if ESTIMATED + name in drift else f"there are {', '.join(drift)}"
            raise InputError(f"--alert {rule} needs labels in --true. Without them, {advice}")
        if name not in kept:
            missing.append(name)
    if not missing:
        return job
    return dataclasses.replace(job, metrics=tuple(dict.fromkeys([*(job.metrics or ["default"]), *missing])))


def sources(paths: Sequence[str], options: dict[str, Any], job: Job) -> dict[str, Source]:
    labels, encoding = options["labels_from"], options["encoding"]
    if [*paths, labels, options["reference"]].count("-") > 1:
        raise InputError("standard input can be read only once")
    if not labels:
        return {"log": Source(paths, job.columns(), encoding, BLOCK_BYTES, Where(job.where))}
    return {
        "log": Source(paths, job.columns(truth=False), encoding, JOIN_BLOCK_BYTES, Where(job.where)),
        "labels": Source([labels], job.columns(predictions=False), encoding, JOIN_BLOCK_BYTES, Where()),
    }


def with_gaps(monitor: Monitor, ends: Sequence[float], before: float) -> list[float]:
    """Also the first period without rows after each of these, if it is over by `before`."""
    assert monitor.periods is not None
    return sorted({*ends, *(end for end in map(monitor.periods.end_after, ends) if end <= before)})


def counts_rows(monitor: Monitor) -> bool:
    """Whether a period could fire by having no rows."""
    return any(rule.metric == "count" for rule in monitor.policy.rules)


def each_period(monitor: Monitor, *, grouped: bool = True) -> Iterator[Report]:
    """Of a finished log, with their alerts. One at a time, since together they may not fit in memory."""
    with_rows = monitor.periods.ends() if monitor.periods else []
    ends = with_gaps(monitor, with_rows, with_rows[-1]) if with_rows and counts_rows(monitor) else with_rows
    wanted = set(with_rows)
    reports = (monitor.report_period(end, grouped=grouped) for end in ends)
    for end, report in zip(ends, through_periods(reports, len(ends)), strict=True):
        if end in wanted or report.alerts:
            yield report


def periods_in_brief(monitor: Monitor) -> list[Report]:
    """For tables and charts, without their groups, which would hold most of the memory."""
    reports = each_period(monitor, grouped=bool(monitor.policy.rules))
    return [dataclasses.replace(report, groups={}, drift_groups={}) for report in reports]


def write_files(
    paths: Sequence[str], options: dict[str, Any], monitor: Monitor, report: Report, periods: Sequence[Report]
) -> None:
    if options["save"]:
        monitor.snapshot().save(options["save"])
    if options["report"]:
        from streammetrics._cli.page.render import write_page  # matplotlib is slow to load

        write_page(options["report"], material_of(paths, monitor, report, periods))
