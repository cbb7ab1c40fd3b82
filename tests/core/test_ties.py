"""A heavy tie is known order, and a value that really is blurred says so."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

import streammetrics as sm

ROWS = 100_000


def tied(kind):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, ROWS)
    logits = rng.normal(size=ROWS) + 2 * y - 1
    if kind == "saturated":
        return y, special.expit((20 * logits).astype(np.float32)).astype(float)
    if kind == "many":
        return y, np.where(rng.random(ROWS) < 0.6, special.expit(logits).round(1), special.expit(logits))
    return y, np.where(rng.random(ROWS) < 0.6, kind, special.expit(logits))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [0.0, 0.5, 0.123456789, "saturated", "many"])
@pytest.mark.parametrize("way", ["whole", "small batches", "ties last", "merged", "panes"])
def test_a_heavy_tie_leaves_the_interval_as_from_exact_bins(kind, way):
    y, p = tied(kind)
    exact = sm.Binary("probabilities", max_bins=1 << 17).evaluate(y, p)
    m = sm.Binary("probabilities", window=sm.TimeWindow("1h", clock="event") if way == "panes" else None)
    if way == "ties last":
        _, positions, counts = np.unique(p, return_inverse=True, return_counts=True)
        y, p = (column[np.argsort(counts[positions], kind="stable")] for column in (y, p))
    for rows in np.array_split(np.arange(ROWS), {"whole": 1, "small batches": 400}.get(way, 5)):
        part = sm.Binary("probabilities") if way == "merged" else m
        part.update(y[rows], p[rows], time=rows / 100)
        m = sm.from_bytes(m.merge(part).to_bytes()) if way == "merged" else m
    r = m.compute()
    assert r.confidence_interval("roc_auc") == pytest.approx(exact.confidence_interval("roc_auc"), abs=0.005)
    for key in ("roc_auc", "average_precision", "ks"):
        low, high = r.bounds(key)
        assert low <= exact[key] <= high < low + 0.01
        assert r[key] == sm.Binary("probabilities").evaluate(y, p)[key]


@given(st.integers(0, 10**6), st.sampled_from([2, 4, 16]), st.booleans())
def test_bounds_with_ties_are_true(seed, bins, weighted):
    rng = np.random.default_rng(seed)
    y = np.r_[0, 1, rng.integers(0, 2, 58)]
    p = np.where(rng.random(60) < 0.7, rng.choice(rng.random(2), 60), rng.random(60))
    w = rng.lognormal(size=60) if weighted else np.ones(60)
    parts = [sm.Binary("probabilities", max_bins=bins) for _ in range(3)]
    for part, rows in zip(parts, np.array_split(np.arange(60), 3), strict=True):
        part.update(y[rows], p[rows], sample_weight=w[rows] if weighted else None)
    r = sm.from_bytes(sum(parts).to_bytes()).compute()
    fpr, tpr, _ = sk.roc_curve(y, p, sample_weight=w)
    exact = {
        "roc_auc": sk.roc_auc_score(y, p, sample_weight=w),
        "average_precision": sk.average_precision_score(y, p, sample_weight=w),
        "ks": np.abs(tpr - fpr).max() if weighted else stats.ks_2samp(p[y == 0], p[y == 1]).statistic,
    }
    for key, value in exact.items():
        low, high = r.bounds(key)
        assert low - 1e-12 <= min(value, r[key]) <= max(value, r[key]) <= high + 1e-12, key


def test_a_blurred_value_warns_once_and_is_marked_in_tables():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, ROWS)
    p = np.where(rng.random(ROWS) < 0.2, rng.random(ROWS), 0.3 + (rng.normal(size=ROWS) + y) * 2e-5)
    m = sm.Binary("probabilities", metrics=["accuracy", "roc_auc"])
    m.update(y, p, group="a")
    for table in (repr(m.compute()), repr(m.compute_groups()), m.compute()._repr_html_()):
        assert table.count("~") == 2 and "max_bins" in table
    with pytest.warns(sm.StreamMetricsWarning, match="roc_auc is blurred.*max_bins") as caught:
        assert dict(m.compute()) == dict(m.compute())
    assert [warning.filename for warning in caught] == [__file__]
