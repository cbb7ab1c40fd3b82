"""The collector that `streammetrics.prometheus` publishes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from streammetrics._errors import InputError, brief
from streammetrics._extras import require
from streammetrics._serving.join import JoinStatus
from streammetrics._serving.series import SeriesFamily, accumulator_families, join_families, store_family
from streammetrics._serving.shared import Shared
from streammetrics._serving.switching import quick_switching
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import blank_like


class Collector:
    """Exposes an accumulator or a `Shared` to a prometheus_client registry.

        registry.register(Collector(shared, name="fraud"))

    Every series starts with `name`, as in `fraud_f1` and `fraud_group_f1{group="eu"}`. It defaults to
    the `Shared`'s name, or to "model". Values are worked out at each scrape; undefined ones are NaN.
    """

    __module__ = "streammetrics.prometheus"

    def __init__(self, source: Accumulator | Shared, name: str | None = None) -> None:
        self._client = require("prometheus_client", "prometheus")
        if not isinstance(source, Accumulator | Shared):
            raise InputError(f"source must be an accumulator or a Shared, not {brief(source)}")
        if name is None:
            name = re.sub("[^a-zA-Z0-9]+", "_", source._writer.name) if isinstance(source, Shared) else "model"
            name = f"model_{name}"[:200] if name[0].isdigit() else name
        if not isinstance(name, str) or not re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]{0,199}", name):
            raise InputError(
                f"name starts every series' name, so it must be up to 200 ASCII letters, digits and "
                f"underscores, with no digit first, not {brief(name)}"
            )
        self._source, self._name = source, name
        self._join_status: JoinStatus | None = None

    def describe(self) -> list[Any]:
        """The families without samples, so that registering does not touch the store."""
        if isinstance(self._source, Shared):
            blank = blank_like(self._source._writer.local)
            families = [*accumulator_families(blank), *join_families(JoinStatus()), store_family(True)]
        else:
            families = list(self._plain_families(blank_like(self._source)))
        return [self._metric(family._replace(samples=[])) for family in families]

    def collect(self) -> list[Any]:
        """The families of one scrape, all from the same moment."""
        source = self._source
        with quick_switching():
            families = _shared_families(source) if isinstance(source, Shared) else self._plain_families(source.copy())
            return [self._metric(family) for family in families if family.samples]

    def _plain_families(self, accumulator: Accumulator) -> Iterator[SeriesFamily]:
        yield from accumulator_families(accumulator)
        if self._join_status is not None:
            yield from join_families(self._join_status)

    def _metric(self, family: SeriesFamily) -> Any:
        name = f"{self._name}_{family.name}"
        kind = "counter" if name.endswith("_total") else "gauge"
        metric = self._client.Metric(name.removesuffix("_total"), family.help, kind)
        for labels, value in family.samples:
            metric.add_sample(name, labels, float(value))
        return metric


def with_join_status(collector: Collector, status: JoinStatus | None) -> Collector:
    """For the command line, which joins labels itself."""
    collector._join_status = status
    return collector


def _shared_families(shared: Shared) -> Iterator[SeriesFamily]:
    scraped = shared._scrape()
    if scraped is None:
        yield store_family(False)
        return
    accumulator, status, flushed = scraped
    yield from accumulator_families(accumulator)
    yield from join_families(status)
    yield store_family(flushed)
