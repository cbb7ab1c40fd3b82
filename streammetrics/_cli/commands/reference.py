"""Reading --reference: a saved accumulator, a state file, or a labelled log."""

from __future__ import annotations

import dataclasses
import os
import stat
from collections.abc import Callable
from pathlib import Path

import streammetrics as sm
from streammetrics._alerts.rules import COUNTS
from streammetrics._cli.baseline import Baseline, baseline_of, fitted
from streammetrics._cli.job import Job
from streammetrics._cli.logs.block import BLOCK_BYTES, Block, LogError
from streammetrics._cli.logs.files import Files
from streammetrics._cli.logs.names import OptionalName
from streammetrics._cli.logs.where import Where
from streammetrics._cli.monitor import Monitor, Policy
from streammetrics._cli.state import read_saved
from streammetrics._cli.values.interpreter import Arrays
from streammetrics._errors import FormatError, InputError
from streammetrics._metrics.drift import ESTIMATED
from streammetrics._storage.container import MAGIC
from streammetrics._tasks.interface import task_of

_NEEDS_TRUE = "it is a log, so --true must name its labels. The other logs may lack that column"


class _ReferenceMonitor(Monitor):
    """Also keeps the spread of the predictions, where there are no classes' counts to show it."""

    values: sm.Summary | None = None

    def count(self, batch: Arrays, block: Block) -> None:
        super().count(batch, block)
        if (self.job.profile.truth == "number" or not self.job.true) and len(batch["line"]):
            if batch["y_pred"].ndim > 1:
                raise InputError(_NEEDS_TRUE)
            if self.values is None:
                self.values = sm.Summary(quantiles=0.5, max_groups=self.job.max_groups)
            self.values.update(batch["y_pred"], sample_weight=batch.get("sample_weight"), group=batch.get("group"))


def read_reference(
    path: str, job: Job, policy: Policy, encoding: str, warn: Callable[[str], None]
) -> tuple[Job, Baseline]:
    """The job, completed from the reference, and the reference."""
    try:
        if _is_saved(path):
            saved = read_saved(Path(path).read_bytes()).main
            numbers = job.predicts_a_number and len(task_of(saved).inputs) == 1 and "psi" not in task_of(saved).metrics
            labelled, values = (None, saved) if numbers else (saved, None)
        else:
            labelled, values = _measure(path, job, policy, encoding, warn)
        if labelled is not None:
            job = fitted(job, labelled)
        baseline = baseline_of(job, labelled, values)
        if not any(each and each.compute().count for each in (labelled, values)):
            raise InputError("it has no rows")
        drift = None if baseline.spread is None else job.drift(baseline.spread).compute()
    except LogError as error:
        raise LogError(f"--reference: {error}") from None
    except (InputError, FormatError) as error:
        raise InputError(f"--reference {path}: {error}") from None
    if drift is None:
        remedy = " Give a log, or a saved Summary of the predictions with quantiles" * (job.profile.truth == "number")
        problem = f"--reference {path} gives metrics to compare with, but no drift"
        if not job.true:
            raise InputError(f"{problem}, so it needs --true.{remedy}")
        warn(f"{problem}.{remedy}")
    elif job.profile.two_sided and labelled is None:
        warn(f"--reference {path} gives drift but no estimates, for which it needs labels, named by --true")
    elif job.profile.two_sided and job.kind != "labels" and "estimated_roc_auc" not in drift:
        warn(
            f"--reference {path} kept no scores, so drift and estimates go by the threshold alone. Save it with roc_auc"
        )
    return job, baseline


def _is_saved(path: str) -> bool:
    if path == "-" or not stat.S_ISREG(os.stat(path).st_mode):  # looking into a pipe would use it up
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _followed(policy: Policy) -> list[str]:
    """The metrics that rules take from the reference. Those that an estimate stands for are among the usual ones."""
    names = (rule.metric for rule in policy.rules if rule.follows_reference)
    return [name for name in names if name not in COUNTS and not name.startswith(ESTIMATED)]


def _measure(
    path: str, job: Job, policy: Policy, encoding: str, warn: Callable[[str], None]
) -> tuple[sm.Accumulator | None, sm.Accumulator | None]:
    """Its columns are those of the log, but it needs no times or ids, and may lack groups and clusters."""
    if not (job.true or job.predicts_a_number):
        raise InputError(_NEEDS_TRUE)
    timeless = dataclasses.replace(job, time=None, window=None, every=None, id=None, label_id=None)
    job = dataclasses.replace(
        timeless,
        versus=(),
        reference=False,
        metrics=tuple(dict.fromkeys([*job.metrics, "default", *_followed(policy)])),
    )
    job.check()
    monitor = _ReferenceMonitor(job, dataclasses.replace(policy, rules=(), charts=False, live=False), warn)
    needed = dataclasses.replace(job, group=(), cluster=None).columns()
    names = [*needed, *(OptionalName(name) for name in job.columns() if name not in needed)]
    for block in Files([path], names, encoding, BLOCK_BYTES, Where(job.where)):
        monitor.add(block)
    return monitor.total if job.true else None, monitor.values
