"""Serving a monitor's figures to Prometheus."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from streammetrics._cli.alerts import Sentry
from streammetrics._cli.monitor import Monitor
from streammetrics._errors import InputError
from streammetrics._extras import require
from streammetrics._serving.collector import Collector, with_join_status

_PREFIX = "streammetrics"


class _MonitorCollector:
    """Asks the monitor at each scrape, since its accumulator is replaced once the classes are known."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> list[Any]:
        return with_join_status(Collector(self._monitor.snapshot(), _PREFIX), self._monitor.join_status).collect()


@contextlib.contextmanager
def serve(host: str, port: int, monitor: Monitor, sentry: Sentry) -> Iterator[None]:
    client = require("prometheus_client", "prometheus")
    registry = client.CollectorRegistry()
    registry.register(_MonitorCollector(monitor))
    try:
        server, _ = client.start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"--prometheus cannot listen on {host}:{port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
