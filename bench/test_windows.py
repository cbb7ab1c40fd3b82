"""Windows."""

import itertools
import time
from datetime import datetime, timedelta

import numpy as np
import river.metrics
import river.utils

import streammetrics as sm
from bench.inputs import binary_labels


def test_time_window(compare):
    y, p = binary_labels(4096)
    m = sm.Binary(window=sm.TimeWindow("15m", clock="event"))
    rolling = river.utils.TimeRolling(river.metrics.F1, period=timedelta(minutes=15))
    offsets, rows = np.linspace(0, 4, len(y), endpoint=False), list(zip(y.tolist(), p.tolist(), strict=True))
    our_starts, their_starts = itertools.count(0, 4), itertools.count(0, 4)

    def theirs():
        moment = datetime(2020, 1, 1) + timedelta(seconds=next(their_starts))  # one object for all, to spare it work
        for truth, prediction in rows:
            rolling.update(truth, prediction, t=moment)

    def ours():
        m.update(y, p, time=offsets + next(our_starts))

    compare("Time window, 4,096 rows", ours, {"river `TimeRolling`": theirs})


def test_reading_groups_by_panes(record):
    m = sm.Binary(window=sm.TimeWindow("1h", clock="event"))
    m.update(*binary_labels(600_000), group=np.arange(600_000) % 1000, time=np.arange(600_000) * 0.006)
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        values = [result["f1"] for result in m.compute_groups().values()]
        seconds.append(time.perf_counter() - start)
    assert len(values) == 1000 and len(m.history()) == 60
    record("Reading F1 of 1,000 groups by 60 panes", f"{1000 * np.median(seconds):.1f} ms")
