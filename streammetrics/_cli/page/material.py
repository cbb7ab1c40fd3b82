"""All that a page is made from. Gathering it is quick, and drawing it may then be left to another thread."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import streammetrics as sm
from streammetrics._cli.logs.files import display_name
from streammetrics._cli.monitor import Monitor
from streammetrics._cli.page.course import Course, course_of_tracks
from streammetrics._cli.report import Report
from streammetrics._errors import StreamMetricsError

_PATIENCE_SECONDS = 20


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


class Handover:
    """Lets the server's threads ask the counting thread for material, which that gives when it suits it."""

    def __init__(self) -> None:
        self._asked: Future[Material] | None = None

    def ask(self) -> Material:
        self._asked = asked = Future()
        try:
            return asked.result(_PATIENCE_SECONDS)
        except TimeoutError:
            raise StreamMetricsError("the counting is held up") from None

    @property
    def wanted(self) -> bool:
        return self._asked is not None and not self._asked.done()

    def give(self, material: Material) -> None:
        if (asked := self._asked) is not None and not asked.done():
            asked.set_result(material)
