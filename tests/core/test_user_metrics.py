"""`Derived` and `RowMean` are metrics like any other."""

import copy
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import streammetrics as sm
from tests.scenarios import SCENARIOS, each_scenario, stream, weights_for


def cost_of(r):
    return (5 * r.fn + r.fp) / r.weight


def overshoot_of(y, p):
    return np.maximum(p - y, 0)


COST, OVER = sm.Derived("cost", cost_of, higher_is_better=False), sm.RowMean("overshoot", overshoot_of)


@pytest.mark.parametrize("window", [None, sm.RowWindow(500), sm.TimeWindow("1h")])
def test_values_with_weights_groups_and_windows(window):
    (y, p), w, groups = SCENARIOS["binary probabilities"].data(300), weights_for(300), np.arange(300) % 2
    m = sm.Binary("probabilities", metrics=["default", COST, OVER], window=window)
    stream(m, (y, p), sample_weight=w, group=groups)
    for r, rows in [(m.compute(), slice(None)), (m.compute_groups()[1], groups == 1)]:
        per_row = np.c_[np.where(y == 1, 5 * (p < 0.5), p >= 0.5), overshoot_of(y, p)]
        wanted = np.average(per_row[rows], axis=0, weights=w[rows])
        assert list(dict(r).items())[-2:] == [
            ("cost", pytest.approx(wanted[0])),
            ("overshoot", pytest.approx(wanted[1])),
        ]
    assert "cost" in repr(m.compute()) and "overshoot" in m.compute_groups().to_records()[0]
    assert m.compute().at_threshold(0)["cost"] == pytest.approx(np.average(y == 0, weights=w))


@each_scenario
def test_a_function_sees_the_rows_as_they_were_given(scenario):
    data, seen = scenario.data(30), []
    own = sm.RowMean("seen", lambda *arrays: seen.append([a.copy() for a in arrays]) or np.arange(len(arrays[0])))
    m = scenario.make(metrics=own)
    m.warm_up()
    m.update(*data)
    assert m.compute()["seen"] == 14.5
    assert [[array.tolist() for array in arrays] for arrays in seen] == [[array.tolist() for array in data]]


def test_a_function_sees_labels_and_only_rows_that_count():
    m = sm.Multiclass(ignore_label="pad", nan_policy="omit", metrics=sm.RowMean("cats", lambda y, p: p == "cat"))
    m.update(["dog", "pad", "cat", "cat"], ["cat", "cat", None, "dog"])
    assert m.compute()["cats"] == 0.5


def test_a_row_mean_has_students_interval():
    y, p = np.random.default_rng(0).normal(size=(2, 40))
    r = sm.Regression(metrics=sm.RowMean("gap", lambda y, p: p - y - 3)).evaluate(y, p)
    assert r.confidence_interval("gap") == pytest.approx(tuple(stats.ttest_1samp(p - y - 3, 0).confidence_interval()))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, p: np.log(p - 1.5), "has nan at row 1"),
        (lambda y, p: 1 / (p - 1), "has inf at row 1"),
        (lambda y, p: p.sum() if len(p) > 1 else p, "a number for each of the 2 rows"),
        (lambda y, p: p.astype(str) if len(p) > 1 else p, "a number for each"),
        (lambda y, p: {2: p}[len(p) + 1], "raised KeyError"),
        (lambda y, p: np.add(p, 1, out=p) if len(p) > 1 else p, "read-only"),
    ],
)
def test_a_bad_function_rejects_its_batch_whole(function, message):
    m = sm.Regression(metrics=["mae", sm.RowMean("mine", function)])
    m.update_one(1.0, 2.0)
    before = m.to_bytes()
    with pytest.raises(sm.InputError, match=message):
        m.update(np.array([1.0, 2.0]), np.array([2.0, 1.0]))
    assert m.to_bytes() == before


def test_a_derived_value_is_one_number_or_undefined():
    ratio = sm.Derived("ratio", lambda r: r.tp / r.fp)
    assert np.isnan(sm.Binary(metrics=ratio).evaluate([1], [1])["ratio"])
    with pytest.raises(sm.InputError, match="must give one number"):
        sm.Multiclass(2, metrics=ratio).evaluate([1], [1])["ratio"]


@pytest.mark.parametrize("name", ["f1", "roc_auc", "count", "a b", "", "1x", "x" * 101, 3])
def test_names_are_plain_and_new(name):
    with pytest.raises(sm.InputError, match="name"):
        sm.Binary("logits", metrics=[sm.Derived(name, cost_of)])


def test_files_hold_names_and_numbers_but_no_code(tmp_path):
    m = sm.Binary("probabilities", metrics=["f1", COST, OVER])
    m.update([0, 1], [0.75, 0.25])
    m.save(path := tmp_path / "m.npz")
    assert b"overshoot_of" not in path.read_bytes()
    bare = sm.load(path)
    assert dict(bare.merge(m).compute()) == {"f1": 0, "overshoot": 0.375}
    assert sm.from_bytes(bare.to_bytes(), metrics=[COST]).compute()["cost"] == 3
    with pytest.raises(KeyError, match="without its function"):
        bare.compute()["cost"]
    for add in (bare.update, bare.update_one):
        with pytest.raises(sm.InputError, match=r"'overshoot' was loaded without its function.*metrics="):
            add(1, 0.5)
    whole = sm.load(path, metrics=[OVER, COST])
    whole.update([0, 0], [0.25, 0.25])
    assert dict(whole.compute()) == {"f1": 0, "cost": 1.5, "overshoot": 0.3125}
    with pytest.raises(sm.MergeError, match="counted without"):
        sm.load(path, metrics=[sm.RowMean("other", overshoot_of)])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_the_functions(clone):
    m = clone(sm.Binary("probabilities", metrics=[COST, OVER]))
    m.update([0, 1], [0.75, 0.25])
    assert dict(clone(m.compute())) == dict(clone(m).compute()) == {"cost": 3, "overshoot": 0.375}


@pytest.mark.parametrize("window", [None, sm.RowWindow(5)])
def test_a_checkpoint_loads_where_metrics_need_no_new_statistic(window):
    old = sm.Binary("probabilities", metrics=["f1", "roc_auc", "brier"], window=window)
    old.update([0, 1], [0.75, 0.25])
    new = sm.Binary("probabilities", metrics=["recall", "ks", COST], window=window)
    new.load_state_dict(old.state_dict())
    assert dict(new.compute()) == {"recall": 0, "ks": 1, "cost": 3}
    with pytest.raises(sm.MergeError, match="brier"):
        old.load_state_dict(new.state_dict())


def test_a_derived_sees_the_rows_that_were_left_out():
    lost = sm.Derived("lost", lambda r: (r.skipped + r.late) / r.count)
    m = sm.Binary(metrics=lost, nan_policy="omit", window=sm.TimeWindow("1m", clock="event"))
    m.update([1] * 40 + [None] * 20 + [1] * 10, [1] * 70, time=[1e9] * 60 + [0] * 10)
    assert m.compute()["lost"] == 0.75
    assert [alert.value for alert in sm.Alerts("lost>0.1").check(m)] == [0.75]


def test_a_derived_reads_any_key_that_the_statistics_give():
    y, p = SCENARIOS["binary probabilities"].data(300)
    full = sm.Binary("probabilities", metrics=["default", "f2"]).evaluate(y, p)
    own = [sm.Derived("sum", lambda r: r["f2"] + r["sensitivity"]), sm.Derived("gini", lambda r: 2 * r["roc_auc"] - 1)]
    r = sm.Binary("probabilities", metrics=own).evaluate(y, p)
    assert r["sum"] == full["f2"] + full["recall"]
    assert full.best_threshold(lambda r: r["f0.5"]) == full.best_threshold("f0.5")
    with pytest.raises(sm.InputError, match=r"'gini'.*'roc_auc' is not kept"):
        r.get("gini")


def test_a_derived_at_another_threshold_has_an_interval():
    y, p = SCENARIOS["binary probabilities"].data(300)
    own = [
        sm.Derived("there", lambda r: cost_of(r.at_threshold(0.3))),
        sm.Derived("least", lambda r: cost_of(r.at_threshold(r.best_threshold(COST)))),
        sm.Derived("sure", lambda r: r.confidence_interval("f1")[0]),
    ]
    r = sm.Binary("probabilities", metrics=["default", *own], replicates=8).evaluate(y, p)
    plain = sm.Binary("probabilities", metrics=COST, threshold=0.3, replicates=8).evaluate(y, p)
    assert r.confidence_interval("there") == pytest.approx(plain.confidence_interval("cost"), abs=0.02)
    for key in ("least", "sure"):
        low, high = r.confidence_interval(key)
        assert low < r[key] < high


@pytest.mark.parametrize("replicates", [None, 8])
def test_a_metric_that_hangs_on_one_row_has_no_narrow_interval(replicates):
    metrics = [sm.Derived("log_fp", lambda r: math.log(r.fp)), "positive_likelihood_ratio"]
    r = sm.Binary(metrics=metrics, replicates=replicates).evaluate([1] * 50 + [0] * 50, [1] * 51 + [0] * 49)
    assert [r.confidence_interval(key) for key in r] == [(-math.inf, math.inf), (0, math.inf)]


def test_a_few_rows_that_are_alike_have_no_narrow_interval():
    m = sm.Regression(metrics=OVER)
    assert m.evaluate([0] * 3, [0.1] * 3).confidence_interval("overshoot") == (-math.inf, math.inf)
    assert m.evaluate([0] * 300, [0.1] * 300).confidence_interval("overshoot") == pytest.approx((0.1, 0.1))
