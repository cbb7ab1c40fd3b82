"""Textbook examples, and kinds of fault that users report against other libraries."""

import math

import numpy as np
import pytest

import streammetrics as sm


def from_counts(tn, fp, fn, tp):
    return sm.Binary().evaluate(np.repeat([0, 0, 1, 1], [tn, fp, fn, tp]), np.repeat([0, 1, 0, 1], [tn, fp, fn, tp]))


def fed(accumulator, *batches):
    for batch in batches:
        accumulator.update(*batch)
    return accumulator.compute()


def test_disease_screening():
    r = from_counts(tn=8, fp=1, fn=0, tp=1)
    assert (r["accuracy"], r["recall"], r["precision"], r["f1"]) == (0.9, 1, 0.5, 2 / 3)
    never = from_counts(tn=9, fp=0, fn=1, tp=0)
    assert (never["accuracy"], never["recall"], math.isnan(never["precision"])) == (0.9, 0, True)
    always = from_counts(tn=0, fp=9, fn=0, tp=1)
    assert (always["sensitivity"], always["precision"]) == (1, 0.1)


def test_cat_images():
    r = from_counts(tn=940, fp=60, fn=10, tp=90)
    names = ["accuracy", "precision", "recall", "f1", "specificity", "baseline_accuracy"]
    assert [r[name] for name in names] == [1030 / 1100, 0.6, 0.9, 0.72, 0.94, 1000 / 1100]
    assert r.confusion_matrix(rows="predicted").tolist() == [[940, 10], [60, 90]]
    assert r.confusion_matrix().dtype == np.int64


def test_adjusted_r2():
    data = [1, 2, 3, 4], [1, 2, 3, 5]
    assert sm.Regression(n_features=2).evaluate(*data)["adjusted_r2"] == pytest.approx(1 - 0.2 * 3)
    assert math.isnan(sm.Regression(n_features=3).evaluate(*data)["adjusted_r2"])


BIG = 1e9 + np.array([1.0, 2, 3])


@pytest.mark.parametrize(
    ("accumulator", "batches", "metric", "value"),
    [
        (sm.Binary("logits"), [([0], [0.9]), ([1], [1.5])], "roc_auc", 1),
        (sm.Binary("logits"), [([0, 1], [40, 50])], "roc_auc", 1),
        (sm.Binary("probabilities"), [([0, 1], [1e-4, 2e-4])], "roc_auc", 1),
        (sm.Binary("scores"), [([1, 0, 0, 0], [3] * 4)], "average_precision", 1 / 4),
        (sm.Binary("scores"), [([1, 0], [0.0, -0.0])], "roc_auc", 1 / 2),
        (sm.Regression(), [(BIG, BIG + np.array([0, 0, 1]))], "r2", 1 / 2),
        (sm.Regression(), [(np.uint8([0]), np.uint8([20]))], "mse", 400),
        (sm.Regression(), [([], []), ([1], [3])], "mae", 2),
        (sm.Regression(), [([1], [1]), ([2], [3]), ([3], [2])], "pearson", 1 / 2),
        (sm.Regression(), [([1, 2], [1, 2]), ([[3]], [[4]])], "r2", 1 / 2),
        (sm.Multiclass(4), [([0, 1], [0, 1])], "f1_macro", 1),
        (
            sm.Multiclass(["b", "a"], input="probabilities"),
            [(["b", "a"], [[0.8, 0.2], [0.2, 0.8]])],
            "log_loss",
            -math.log(0.8),
        ),
        (sm.Regression(window=sm.RowWindow(2)), [([0] * 4, [1e12, 1, 2, 3])], "mse", 6.5),
        (sm.Regression(window=sm.RowWindow(2, step=1)), [([0], [1e12]), ([0] * 3, [1, 2, 3])], "mse", 6.5),
    ],
)
def test_known_value(accumulator, batches, metric, value):
    assert fed(accumulator, *batches)[metric] == pytest.approx(value, rel=1e-15)


def test_one_class_only():
    r = sm.Binary("probabilities").evaluate([1, 1], [0.2, 0.7])
    assert math.isnan(r["roc_auc"])
    assert r.confusion_matrix().tolist() == [[0, 0], [1, 1]]


def test_counts_neither_stick_nor_overflow():
    ones = np.ones(2**24, np.uint8)
    assert fed(sm.Binary(), (ones, ones), ([1], [1])).tp == 16_777_217
    assert from_counts(150_000, 50_000, 50_000, 150_000)["mcc"] == 0.5
    for m in (sm.Binary(), sm.Multiclass(2)):
        m.update([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1])
        for _ in range(50):
            m.merge(m)
        assert (m.compute().count, m.compute()["mcc"], m.compute()["cohen_kappa"]) == (2**53, 0.5, 0.5)


def test_skipping_nan_keeps_weights_aligned():
    assert sm.Summary(nan_policy="omit").evaluate([2, np.nan, 6], sample_weight=[3, 5, 1])["mean"] == 3


@pytest.mark.parametrize("task", [sm.Binary, sm.Multiclass])
def test_nan_is_not_a_class(task):
    data = [0, 1, np.nan, np.nan], [0, 1, 0, 1]
    with pytest.raises(sm.InputError, match="row 2"):
        task().update(*data)
    r = task(nan_policy="omit").evaluate(*data)
    assert (r.confusion_matrix().tolist(), r.skipped) == ([[1, 0], [0, 1]], 2)


def test_a_read_after_a_merge_is_fresh():
    a, b = sm.Regression(), sm.Regression()
    assert fed(a, ([0], [2]))["mse"] == 4
    b.update([0], [4])
    assert a.merge(b).compute()["mse"] == 10


def test_unlike_settings_do_not_merge():
    with pytest.raises(sm.MergeError, match=r"threshold differs: 0\.3 and 0\.7"):
        sm.Binary("probabilities", threshold=0.3).merge(sm.Binary("probabilities", threshold=0.7))
    for other, word in [(sm.Regression(), "task"), (sm.Binary(metrics="f1"), "metrics"), ("text", "str")]:
        with pytest.raises(sm.MergeError, match=word):
            sm.Binary().merge(other)
    with pytest.raises(sm.MergeError, match="labels"):
        sm.Multiclass(3).load_state_dict(sm.Multiclass(4).state_dict())
    same = sm.Multiclass([0, 1, 2], zero_division=float("nan")) + sm.Multiclass(3, zero_division=np.nan)
    assert same.compute().count == 0


def test_sequence_length_equal_to_class_count_with_padding():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(3, 5, 5)), rng.integers(0, 5, (3, 5))
    y[:, 3:], logits[:, 4] = -100, np.nan
    flat = sm.Multiclass(5, input="logits").evaluate(y[y >= 0], logits[y >= 0])
    assert sm.Multiclass(5, input="logits", ignore_label=-100).evaluate(y, logits) == flat
    channels_first = sm.Multiclass(5, input="logits", ignore_label=-100, class_axis=1)
    assert channels_first.evaluate(y, logits.transpose(0, 2, 1).copy()) == flat
    assert (flat.count, flat.skipped) == (9, 0)
