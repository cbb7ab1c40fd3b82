"""Warnings about a log that could be read, but probably does not mean what was measured."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streammetrics._cli.job import Job
from streammetrics._cli.report import Report
from streammetrics._cli.values.labels import folded
from streammetrics._errors import brief
from streammetrics._inputs.keys import Label


def doubts(job: Job, report: Report) -> Iterator[str]:
    result = report.result
    if not result.count:
        yield "no rows were counted"
    elif job.task == "multiclass" and not job.classes and job.kind == "labels":
        actual, predicted = result.tp + result.fn > 0, result.tp + result.fp > 0
        if result.weight and not (actual & predicted).any():
            truth, guess = (brief(result.labels[np.argmax(seen)]) for seen in (actual, predicted))
            yield f"--true and --pred have no class in common: one has {truth} and the other {guess}"
    if report.join and report.join["expired"]:
        yield f"{report.join['expired']:,} rows were dropped unmatched to stay within --max-pending"
    spellings: dict[Label, str] = {}
    for name in report.groups:
        if (other := spellings.setdefault(folded(name), name)) != name:
            yield f"{brief(other)} and {brief(name)} count as two groups, though they differ only in spelling"
            break
