"""Writes the fixtures of stored format 2: `python -m tests.core.format_2.write`.

Users have files like these, so they are never written again. A new format gets a folder of its own.
"""

import json
import pickle
from pathlib import Path

import numpy as np

import streammetrics as sm
from tests.scenarios import SCENARIOS, weights_for

FOLDER = Path(__file__).parent
OWN = [
    sm.Derived("cost", lambda r: (5 * r.fn + r.fp) / r.weight, higher_is_better=False),
    sm.RowMean("overshoot", lambda y, p: np.maximum(p - y, 0)),
]
PANES = sm.TimeWindow("1m", step="20s", clock="event")


def drift(name, **options):
    scenario = SCENARIOS[name]
    reference = scenario.make()
    reference.update(*scenario.data(700, 99), group=["a", 2] * 350)
    return sm.Drift(reference, **options)


#: The scenario that has the rows, and what makes the accumulator.
CASES = {
    "own-metrics": ("binary probabilities", lambda s: s.make(metrics=["f2", "eer", *OWN], max_bins=16)),
    "excluded": ("multiclass logits", lambda s: s.make(exclude_labels=[0], max_bins=16)),
    "thresholds": ("multilabel probabilities", lambda s: s.make(threshold=(0.2, 0.5, 0.7), partial_labels=True)),
    "replicates": ("regression outputs", lambda s: s.make(replicates=8, max_bins=16)),
    "ranking": ("ranking", lambda s: s.make(window=sm.RowWindow(30))),
    "forecast": ("forecast", lambda s: s.make(window=sm.Decay("10s", clock="event"))),
    "comparison": ("binary probabilities", lambda s: sm.Comparison(s.make(replicates=8, max_bins=16, window=PANES))),
    "drift": ("binary probabilities", lambda s: drift("binary probabilities", window=PANES)),
    "drift-of-classes": ("multiclass probabilities", lambda s: drift("multiclass probabilities")),
    "drift-of-numbers": ("summary quantiles", lambda s: drift("summary quantiles")),
}


def feed(m, name, start):
    """Eighty seeded rows, from this time on."""
    scenario, more = SCENARIOS[CASES[name][0]], {"group": [["a", 2, None, ("b", 1)][i % 4] for i in range(80)]}
    data = scenario.data(80, start)
    if name == "comparison":
        data, more["cluster"] = (*data, data[1] ** 2), [f"user {i % 23}" for i in range(80)]
    if name in ("own-metrics", "forecast", "drift"):
        more["sample_weight"] = weights_for(80)
    m.update(*data[-1:] if name.startswith("drift") else data, time=start + np.arange(80), **more)
    return m


def described(m):
    results = {"pooled": m.compute(), **{repr(key): result for key, result in m.compute_groups().items()}}
    return {key: {"count": result.count, **result.flat()} for key, result in results.items()}


if __name__ == "__main__":
    values = {}
    for name, (scenario, make) in CASES.items():
        m = feed(make(SCENARIOS[scenario]), name, 0)
        m.save(FOLDER / f"{name}.npz")
        values[name] = {"saved": described(m), "resumed": described(feed(m, name, 30))}
    objects = {name: sm.load(FOLDER / f"{name}.npz") for name in ("drift-of-numbers", "ranking")}
    objects = [{name: [m, m.compute()] for name, m in objects.items()}, sm.load(FOLDER / "comparison.npz").compute()]
    (FOLDER / "objects.pickle").write_bytes(pickle.dumps(objects, 4))
    (FOLDER / "values.json").write_text(json.dumps(values) + "\n")
