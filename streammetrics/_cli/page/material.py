"""All that a page is made from. Gathering it is quick, and drawing it may then be left to another thread."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import streammetrics as sm
from streammetrics._cli.logs.files import display_name
from streammetrics._cli.monitor import Monitor
from streammetrics._cli.page.course import Course, course_of_tracks
from streammetrics._cli.report import Report


class Material(NamedTuple):
    sources: Sequence[str]
    report: Report
    periods: Sequence[Report]
    course: Course
    #: With the score sketches, where the report's own result lacks them.
    ranked: sm.Result | None = None


def material_of(paths: Sequence[str], monitor: Monitor, report: Report, periods: Sequence[Report]) -> Material:
    names = [Path(display_name(path)).name for path in paths]
    ranked = None if monitor.curves is None else monitor.curves.compute()
    return Material(names, report, periods, course_of_tracks(monitor.tracks), ranked)
