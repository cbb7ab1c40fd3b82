"""Writes the fixtures of stored format 1: `python -m tests.core.format_1.write`.

Users have files like these, so they are never written again. A new format gets a folder of its own.
"""

import json
import pickle
from pathlib import Path

import numpy as np

import streammetrics as sm
from tests.scenarios import SCENARIOS, weights_for

FOLDER = Path(__file__).parent
CASES = {
    "binary": ("binary labels", {"zero_division": np.nan, "ignore_label": -100}),
    "binary-time-window": ("binary probabilities", {"window": sm.TimeWindow("1m", step="20s", clock="event")}),
    "binary-time-decay": ("binary logits", {"window": sm.Decay("10s", clock="event")}),
    "learned-row-window": ("multiclass learned", {"window": sm.RowWindow(30)}),
    "multiclass": ("multiclass probabilities", {}),
    "multiclass-many": ("multiclass many", {}),
    "multiclass-row-window": ("multiclass logits", {"window": sm.RowWindow(10)}),
    "multilabel": ("multilabel probabilities", {}),
    "regression-row-panes": ("regression outputs", {"window": sm.RowWindow(60, step=30)}),
    "summary-row-decay": ("summary quantiles", {"window": sm.Decay(20)}),
}


def feed(m, name, start):
    """Eighty seeded rows, from this time on."""
    scenario, more = SCENARIOS[CASES[name][0]], {}
    if name != "multiclass-many":
        more["group"] = [["a", 2, None, ("b", 1)][i % 4] for i in range(80)]
    if "time" in name or name == "multilabel":
        more["sample_weight"] = weights_for(80)
    m.update(*scenario.data(80, start), time=start + np.arange(80), **more)
    return m


def described(m):
    results = {"pooled": m.compute(), **{repr(key): result for key, result in m.compute_groups().items()}}
    return {key: {"count": result.count, **result} for key, result in results.items()}


if __name__ == "__main__":
    values = {}
    for name, (scenario, options) in CASES.items():
        m = feed(SCENARIOS[scenario].make(max_bins=16, **options), name, 0)
        m.save(FOLDER / f"{name}.npz")
        values[name] = {"repr": repr(m), "saved": described(m), "resumed": described(feed(m, name, 30))}
    m = sm.load(FOLDER / "binary-time-window.npz")
    (FOLDER / "objects.pickle").write_bytes(pickle.dumps([m, m.compute(), m.compute_groups(), m.state_dict()], 4))
    (FOLDER / "values.json").write_text(json.dumps(values) + "\n")
