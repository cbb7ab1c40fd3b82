"""What the commands share: turning options into a monitor, and writing the files asked for."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streammetrics._cli.alerts import firing
from streammetrics._cli.job import Job
from streammetrics._cli.late_labels import JOIN_BLOCK_BYTES
from streammetrics._cli.logs.block import BLOCK_BYTES
from streammetrics._cli.logs.files import display_name
from streammetrics._cli.logs.where import Where
from streammetrics._cli.monitor import Monitor, Policy
from streammetrics._cli.periods import MOST_PERIODS
from streammetrics._cli.report import Report
from streammetrics._cli.values.interpreter import Spelling
from streammetrics._errors import InputError
from streammetrics._inputs.times import duration
from streammetrics._serving.join import Limits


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
    warnings.showwarning = lambda message, *place, **more: warn(str(message).replace("y_pred", "--pred"))
    job = Job.from_flags(options)
    job.check()
    if not live and not job.time and (job.every or job.span):
        raise InputError(f"--{'every' if job.every else 'window'} needs --time, the column that says when")
    rules = tuple(dict.fromkeys(options["alert"]))
    kept = job.accumulator(job.classes, windowed=False).compute()
    if missing := [rule.metric for rule in rules if rule.metric not in kept]:
        job = dataclasses.replace(job, metrics=tuple(dict.fromkeys([*(job.metrics or ["default"]), *missing])))
    ttl = duration(options["join_ttl"], "--join-ttl").total_seconds() if live else math.inf
    policy = Policy(
        Spelling(options["time_format"], options["timezone"], options["decimal"]),
        rules,
        options["skip_bad"],
        Limits(ttl, options["max_pending"], options["max_pending"]),
        charts=options["report"] is not None,
        live=live,
    )
    return Monitor(job, policy, warn)


def sources(paths: Sequence[str], options: dict[str, Any], job: Job) -> dict[str, Source]:
    labels, encoding = options["labels_from"], options["encoding"]
    if [*paths, labels].count("-") > 1:
        raise InputError("standard input can be read only once")
    if not labels:
        return {"log": Source(paths, job.columns(), encoding, BLOCK_BYTES, Where(job.where))}
    return {
        "log": Source(paths, job.columns(truth=False), encoding, JOIN_BLOCK_BYTES, Where(job.where)),
        "labels": Source([labels], job.columns(predictions=False), encoding, JOIN_BLOCK_BYTES, Where()),
    }


def with_alerts(report: Report) -> Report:
    return dataclasses.replace(report, alerts=firing(report.rules, report.result, report.groups))


def periods_in_brief(monitor: Monitor, most: int = MOST_PERIODS) -> list[Report]:
    """The latest periods for tables and charts, without their groups, which would hold most of the memory."""
    ends = monitor.periods.ends()[-most:] if monitor.periods else []
    reports = (monitor.report_period(end, grouped=bool(monitor.policy.rules)) for end in ends)
    return [dataclasses.replace(with_alerts(report), groups={}) for report in reports]


def write_files(
    paths: Sequence[str], options: dict[str, Any], monitor: Monitor, report: Report, periods: Sequence[Report]
) -> None:
    if options["save"]:
        monitor.snapshot().save(options["save"])
    if options["report"]:
        from streammetrics._cli.output import page  # matplotlib is slow to load

        trend = monitor.trend
        points = page.trend_points(trend) if trend else page.period_points(periods)
        names = [Path(display_name(path)).name for path in paths]
        ranked = None if monitor.curves is None else monitor.curves.compute()
        timed = trend is None or trend.timed
        page.write_page(options["report"], names, report, periods, points, timed=timed, ranked=ranked)
