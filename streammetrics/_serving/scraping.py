"""A scrape of a `Shared`, which answers in time whatever the store does."""

from __future__ import annotations

import time
from collections.abc import Container
from functools import partial

from streammetrics._serving.flusher import Flusher
from streammetrics._serving.handoff import POLL, GaveUpError, is_compiling, uninterrupted
from streammetrics._serving.reader import Scrape

#: In seconds from the start of a scrape. The flush goes on in the background after the first.
_FLUSH_LIMIT, _READ_LIMIT = 2.0, 4.0
#: A large state may take longer than the limit to add up. Past it, a read ends only if a reply is this late.
_LATE_REPLY = 0.3


def scrape_in_time(flusher: Flusher, intervals: Container[str]) -> tuple[Scrape, bool]:
    """What the store holds, and whether it took a flush. It raises if the store cannot be read.

    Scrapes reach any worker, and a counter that held one worker's unflushed rows would fall at the
    next. So this flushes, and then reports only what the store holds.
    """
    start, compiling = time.monotonic(), 0.0

    def flush_is_late() -> bool:
        nonlocal compiling
        compiling += POLL * is_compiling()  # without `warm_up`, which is no fault of the store's
        return time.monotonic() - start - compiling > _FLUSH_LIMIT

    def read_is_late() -> bool:
        return (
            time.monotonic() - start > _READ_LIMIT and flusher.reader.connection.store.read_timer.seconds > _LATE_REPLY
        )

    try:
        flushed = uninterrupted(partial(flusher.try_flush, _FLUSH_LIMIT, even_if_empty=True), flush_is_late)
    except GaveUpError as error:
        flusher.report(error)
        flushed = False
    scrape = uninterrupted(partial(flusher.reader.scrape, intervals), read_is_late)
    return scrape._replace(lag=max(scrape.lag, flusher.writer.lag)), flushed
