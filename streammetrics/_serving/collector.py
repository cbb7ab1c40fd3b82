"""The collector that `streammetrics.prometheus` publishes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from streammetrics._errors import InputError, brief
from streammetrics._extras import require
from streammetrics._serving.figures import figures_of
from streammetrics._serving.join import JoinStatus
from streammetrics._serving.log import write_notices
from streammetrics._serving.series import (
    SeriesFamily,
    join_families,
    lag_family,
    metric_families,
    store_family,
    version_label,
)
from streammetrics._serving.shared import Shared
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import blank_like, task_of

#: A weighted counter that is lower than at the last scrape by less than this share has only been rounded otherwise.
_ROUNDING = 1e-8


class Collector:
    """Exposes an accumulator or a `Shared` to a prometheus_client registry.

        registry.register(Collector(shared, name="fraud"))

    Every series starts with `name`, as in `fraud_f1` and `fraud_group_f1{group="eu"}`. It defaults to
    the `Shared`'s name, or to "model". Values are worked out at each scrape; undefined ones are NaN.
    A `Shared` with a `version` also gives the newest other versions of its name, each with a `version` label.
    """

    __module__ = "streammetrics.prometheus"

    def __init__(self, source: Accumulator | Shared, name: str | None = None) -> None:
        self._client = require("prometheus_client", "prometheus")
        if not isinstance(source, Accumulator | Shared):
            raise InputError(f"source must be an accumulator or a Shared, not {brief(source)}")
        if name is None:
            name = re.sub("[^a-zA-Z0-9]+", "_", source._name) if isinstance(source, Shared) else "model"
            name = f"model_{name}"[:200] if name[0].isdigit() else name
        if not isinstance(name, str) or not re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]{0,199}", name):
            raise InputError(
                f"name starts every series' name, so it must be up to 200 ASCII letters, digits and "
                f"underscores, with no digit first, not {brief(name)}"
            )
        self._source, self._name = source, name
        self._join_status: JoinStatus | None = None
        self._weighted_counters: dict[tuple[Any, ...], float] = {}

    def describe(self) -> list[Any]:
        """The families without samples, so that registering does not touch the store."""
        if isinstance(self._source, Shared):
            families = [
                *self._plain_families(blank_like(self._source._versions.template)),
                *join_families(JoinStatus(), {}),
                lag_family(0, {}),
                store_family(True, {}),
            ]
        else:
            families = list(self._plain_families(blank_like(self._source)))
        return [self._metric(family._replace(samples=[])) for family in families]

    def collect(self) -> list[Any]:
        """The families of one scrape."""
        source = self._source
        families = list(_shared_families(source) if isinstance(source, Shared) else self._plain_families(source.copy()))
        self._hold_counters(families)
        write_notices()
        return [self._metric(family) for family in families if family.samples]

    def _plain_families(self, accumulator: Accumulator) -> Iterator[SeriesFamily]:
        figures = figures_of(task_of(accumulator), accumulator.compute(), accumulator.compute_groups().items())
        yield from metric_families({"": figures})
        if self._join_status is not None:
            yield from join_families(self._join_status, {})

    def _hold_counters(self, families: list[SeriesFamily]) -> None:
        """Prometheus takes any fall for a restart from zero, so one that is only rounding must not show."""
        held = {}
        for family in families:
            for place, (labels, value) in enumerate(family.samples if family.name.endswith("_total") else ()):
                if isinstance(value, float):
                    last = self._weighted_counters.get(key := (family.name, *labels.items()), 0.0)
                    held[key] = last if 0 < last - value <= _ROUNDING * last else value
                    family.samples[place] = labels, held[key]
        self._weighted_counters = held or self._weighted_counters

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
    labels = version_label(shared._versions.own)
    scrape, flushed = shared._scrape()
    if scrape is not None:
        yield from metric_families(scrape.figures)
        yield from join_families(scrape.join_status, labels)
        yield lag_family(scrape.lag, labels)
    yield store_family(scrape is not None and flushed, labels)
