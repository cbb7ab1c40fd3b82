"""Very long streams: exact counts, sums against exact arithmetic, and flat memory."""

import gc
import tracemalloc
from fractions import Fraction

import numpy as np

import streammetrics as sm
from bench.inputs import binary_scores

BATCH, KINDS = 100_000, 10


def feed(m, batches, rows):
    for i in range(rows // BATCH):
        m.update(*batches[i % len(batches)])
    return m.compute()


def exact_mean(values):
    return sum(values) / len(values)


def worst_error(result, exact):
    return max(float(abs(Fraction(result[name]) / value - 1)) for name, value in exact.items())


def test_ten_billion_scores(record):
    y, p = binary_scores(BATCH * KINDS)
    p = p.round(3)
    m = sm.Binary("probabilities", metrics=["accuracy", "brier", "roc_auc"])
    result = feed(m, list(zip(np.split(y, KINDS), np.split(p, KINDS), strict=True)), 10**10)
    assert result.confusion_matrix().ravel().tolist() == (np.bincount(2 * y + (p >= 0.5)) * 10**4).tolist()
    negatives, positives = np.sort(p[y == 0]), p[y == 1]
    halves = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
    exact = {
        "brier": exact_mean([(Fraction(b) - a) ** 2 for a, b in zip(y.tolist(), p.tolist(), strict=True)]),
        "roc_auc": Fraction(halves, 2 * len(negatives) * len(positives)),
    }
    error = worst_error(result, exact)
    assert error < 1e-13
    record("10^10 scores: counts exact; relative error of Brier and AUC", f"{error:.1e}")


def test_ten_billion_values_near_1e9(record):
    rng = np.random.default_rng(0)
    y = 1e9 + rng.normal(size=BATCH * KINDS) + np.arange(KINDS).repeat(BATCH)
    p = y + rng.normal(0.1, size=len(y))
    result = feed(sm.Regression(), list(zip(np.split(y, KINDS), np.split(p, KINDS), strict=True)), 10**10)
    truths = list(map(Fraction, y.tolist()))
    errors = [Fraction(b) - a for a, b in zip(truths, p.tolist(), strict=True)]
    mse, variance = exact_mean([e * e for e in errors]), exact_mean([a * a for a in truths]) - exact_mean(truths) ** 2
    exact = {
        "bias": exact_mean(errors),
        "mae": exact_mean(list(map(abs, errors))),
        "mse": mse,
        "r2": 1 - mse / variance,
    }
    assert result.count == 10**10
    error = worst_error(result, exact)
    assert error < 1e-13
    record("10^10 values near 1e9: relative error of bias, MAE, MSE and R²", f"{error:.1e}")


def test_memory_after_a_billion_rows(record):
    rng, y = np.random.default_rng(0), binary_scores(BATCH)[0]
    sm.Binary("probabilities").warm_up()
    tracemalloc.start()
    m, held = sm.Binary("probabilities"), []
    for rows in (10**7, 10**9 - 10**7):
        for _ in range(rows // BATCH):
            m.update(y, rng.random(BATCH))
        gc.collect()  # which also empties Python's free lists
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert m.compute().count == 10**9 and held[1] < 1.1 * held[0]
    figure = " and ".join(f"{size / 1000:.0f} kB" for size in held)
    record('Memory of `Binary("probabilities")` after 10^7 and 10^9 rows', figure)
