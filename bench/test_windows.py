"""Groups and windows."""

import itertools
import time
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import river.metrics
import river.utils

import streammetrics as sm
from bench.inputs import binary_labels


def test_groups(compare):
    y, p = binary_labels(10**6)
    groups = np.random.default_rng(1).integers(0, 1000, len(y))
    frame, m = pl.DataFrame({"y": y, "p": p, "g": groups}), sm.Binary()
    sums = [pl.len(), pl.col("y").sum(), pl.col("p").sum(), (pl.col("y") * pl.col("p")).sum().alias("tp")]
    queries = [
        frame.lazy().group_by("g").agg(sums),
        frame.lazy().group_by(4 * pl.col("g") + 2 * pl.col("y") + pl.col("p")).len(),
    ]
    settings = [lambda q=q, e=e: q.collect(engine=e) for q in queries for e in ("in-memory", "streaming")]
    peers = {"polars": settings, "np.bincount": lambda: np.bincount(4 * groups + 2 * y + p)}
    compare("1 million rows in 1,000 groups", lambda: m.update(y, p, group=groups), peers, {"polars": 4}, rounds=9)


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

    compare("Time window, 4,096 rows", ours, {"river `TimeRolling`": theirs}, {"river `TimeRolling`": 100})


def test_reading_groups_by_panes(record):
    m = sm.Binary(window=sm.TimeWindow("1h", clock="event"))
    m.update(*binary_labels(600_000), group=np.arange(600_000) % 1000, time=np.arange(600_000) * 0.006)
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        values = [result["f1"] for result in m.compute_groups().values()]
        seconds.append(time.perf_counter() - start)
    assert len(values) == 1000 and len(m.history()) == 60
    record("Reading F1 of 1,000 groups by 60 panes", f"{1000 * np.median(seconds):.1f} ms", "under 50 ms")
