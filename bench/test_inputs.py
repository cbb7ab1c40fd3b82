"""Other dtypes, layouts and orders of input, beside the plain case. None should be a cliff."""

import itertools

import numpy as np
import pytest

import streammetrics as sm
from bench.inputs import binary_labels, binary_scores, regression_values

ROWS = 65_536
NAMES = np.array(["ham", "spam"])


def strided(array):
    return array.repeat(2)[::2]


LABELS = {
    "bool": lambda column: column.astype(bool),
    "uint8": lambda column: column.astype(np.uint8),
    "float32": lambda column: column.astype(np.float32),
    "strided": strided,
    "lists": np.ndarray.tolist,
    "numpy strings": NAMES.take,
    "lists of strings": lambda column: NAMES.take(column).tolist(),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels(compare, kind):
    plain, given = binary_labels(ROWS), list(map(LABELS[kind], binary_labels(ROWS)))
    m, other = sm.Binary(labels=NAMES.tolist() if "strings" in kind else (0, 1)), sm.Binary()
    peers = {"int64 arrays": lambda: other.update(*plain)}
    if "lists" in kind:
        peers["`np.array` of the two"] = lambda: list(map(np.array, given))
    compare(f"`Binary()`, 65,536 rows: {kind}", lambda: m.update(*given), peers, rounds=7)


@pytest.mark.parametrize("kind", ["float32", "strided"])
def test_values(compare, kind):
    plain, given = regression_values(ROWS), list(map(LABELS[kind], regression_values(ROWS)))
    m, other = sm.Regression(), sm.Regression()
    peers = {"float64 arrays": lambda: other.update(*plain)}
    compare(f"`Regression()`, 65,536 rows: {kind}", lambda: m.update(*given), peers, rounds=7)


@pytest.mark.parametrize(("task", "data"), [(sm.Binary, binary_labels), (sm.Regression, regression_values)])
def test_weights(compare, task, data):
    (y, p), weights, m, other = data(ROWS), np.random.default_rng(2).random(ROWS), task(), task()
    work = f"`{task.__name__}()`, 65,536 rows: weighted"
    compare(work, lambda: m.update(y, p, sample_weight=weights), {"unweighted": lambda: other.update(y, p)}, rounds=7)


@pytest.mark.parametrize("kind", ["float32", "sorted", "drifting range"])
def test_scores(compare, kind):
    y, p = binary_scores(ROWS)
    m, other = sm.Binary("scores"), sm.Binary("scores")
    offsets = itertools.count() if kind == "drifting range" else itertools.repeat(0)
    given = {"float32": p.astype(np.float32), "sorted": np.sort(p)}.get(kind, p)
    peers = {"shuffled float64": lambda: other.update(y, p + 0)}
    compare(f"`roc_auc`, 65,536 rows: {kind}", lambda: m.update(y, given + next(offsets)), peers, rounds=7)
