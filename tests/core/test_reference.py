"""Every metric against its independent reference."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics._results.result import snapshot_of
from tests.reference import REFERENCE
from tests.scenarios import SCENARIOS, Scenario, each_scenario, every_key, stream, weights_for


@each_scenario
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_reference(scenario, weighted):
    data = scenario.data(1500)
    weights = weights_for(1500) if weighted else None
    scenario.check(stream(scenario.make(), data, sample_weight=weights).compute(), data, weights)


@each_scenario
def test_each_metric_alone_keeps_what_it_needs(scenario):
    data = scenario.data(50)
    for name, value in scenario.make().evaluate(*data).items():
        assert dict(scenario.make(metrics=name).evaluate(*data)) == {name: value}


def test_every_metric_has_a_reference_and_a_scenario():
    for task, reference in REFERENCE.items():
        made = [scenario.make() for scenario in SCENARIOS.values() if scenario.task == task]
        assert {name for m in made for name in every_key(m)} == set(reference)
        assert {name for m in made for name in m.compute()} == set(reference)


@pytest.mark.parametrize("zero_division", [None, 0, 1, np.nan])
@pytest.mark.parametrize("weighted", [False, True])
def test_undefined_classes_in_averages(zero_division, weighted):
    options = {} if zero_division is None else {"zero_division": zero_division}
    weights = np.array([1, 2, 0.5, 3, 0, 1]) if weighted else None
    data = np.array([0, 0, 1, 1, 2, 4]), np.array([0, 3, 0, 1, 0, 4])
    scenario = Scenario("Multiclass", {"labels": 6, **options})
    scenario.check(scenario.make().evaluate(*data, sample_weight=weights), data, weights)
    y = np.array([[1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0]])
    p = np.array([[1, 0, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 0, 0], [1, 0, 0]])
    scenario = Scenario("Multilabel", {"labels": 3, **options})
    scenario.check(scenario.make().evaluate(y, p, sample_weight=weights), (y, p), weights)


@pytest.mark.parametrize("zero_division", [0, 1])
def test_binary_zero_division(zero_division):
    r = sm.Binary(zero_division=zero_division).evaluate([0, 0], [0, 0])
    assert [r["precision"], r["recall"], r["f1"], r["jaccard"], r.fbeta(2)] == [zero_division] * 5


@each_scenario
def test_no_rows_or_no_weight_is_nan(scenario):
    for result in (scenario.make().compute(), scenario.make().evaluate(*scenario.data(5), sample_weight=0)):
        assert np.isnan(list(result.values())).all()
        assert str(result)


def test_documented_differences_from_scikit_learn():
    constant = sm.Regression().evaluate([0.1] * 3000, np.arange(3000))
    assert np.isnan([constant["r2"], constant["explained_variance"], constant["pearson"]]).all()
    assert np.isnan(sm.Regression().evaluate(np.arange(3000), [0.1] * 3000)["pearson"])
    assert np.isnan(sm.Binary().evaluate([0, 1], [1, 1])["mcc"])
    assert np.isnan(sm.Multiclass(3).evaluate([0, 1, 2], [1, 1, 1], sample_weight=[0.1, 0.2, 0.7])["mcc"])
    assert np.isnan(sm.Binary("scores").evaluate([0, 0], [1, 2])["average_precision"])
    tied = sm.Multiclass(3, input="scores", top_k=(1, 2)).evaluate([0, 1, 2, 2], np.zeros((4, 3)))
    assert (tied["accuracy"], tied["top_1_accuracy"], tied["top_2_accuracy"]) == (0.25, 0.25, 0.5)
    assert sm.Binary("probabilities").evaluate([1], np.float32([0]))["log_loss"] == pytest.approx(52 * np.log(2))
    assert sm.Binary("logits").evaluate([1], [-800])["log_loss"] == 800


def exact_r2(y, p):
    y, p = [list(map(Fraction, column)) for column in (y, p)]
    mean = sum(y) / len(y)
    return float(1 - sum((a - b) ** 2 for a, b in zip(y, p, strict=True)) / sum((a - mean) ** 2 for a in y))


@pytest.mark.parametrize("batch", [1, 7, 5000])
def test_r2_with_targets_near_1e9(batch):
    rng = np.random.default_rng(0)
    y = 1e9 + rng.normal(size=5000)
    p = y + rng.normal(size=5000) / 2
    m = sm.Regression()
    for start in range(0, 5000, batch):
        m.update(y[start : start + batch], p[start : start + batch])
    assert m.compute()["r2"] == pytest.approx(exact_r2(y, p), rel=1e-13)


@given(st.lists(st.tuples(st.floats(-1e12, 1e12), st.floats(1e-12, 1e6)), min_size=2, max_size=40), st.integers(0, 9))
def test_weighted_spread_is_exact_to_rounding(rows, seed):
    values, weights = np.array(rows).T
    x, w = [list(map(Fraction, column)) for column in (values, weights)]
    mean = sum(a * b for a, b in zip(x, w, strict=True)) / sum(w)
    spread = sum(b * (a - mean) ** 2 for a, b in zip(x, w, strict=True))
    m = stream(sm.Regression(), (values, values + 1), seed, sample_weight=weights)
    assert snapshot_of(m.compute()).read("base")[0].truth_spread == pytest.approx(float(spread), rel=1e-11, abs=1e-200)


def test_sum_of_many_small_values_is_not_lost_against_a_large_one():
    m = sm.Summary()
    m.update([1e16])
    for _ in range(1000):
        m.update(np.array([0.25]))
    m.update([-1e16])
    assert m.compute()["sum"] == 250


@pytest.mark.parametrize("logit", [-700.0, -37.5, -1e-9, 0.0, 0.3, 20.0, 36.0, 700.0])
def test_binary_log_loss_keeps_its_relative_accuracy(logit):
    assert sm.Binary("logits").evaluate([1], [logit])["log_loss"] == pytest.approx(
        -special.log_expit(logit), rel=1e-14, abs=0
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6), (np.float16, 1e-6)])
def test_vocabulary_of_50257(dtype, tolerance):
    rng = np.random.default_rng(0)
    logits, y = (3 * rng.normal(size=(24, 50_257))).astype(dtype), rng.integers(0, 50_257, 24)
    logits[np.arange(12), y[:12]] = 15
    m = sm.Multiclass(50_257, input="logits", top_k=5)
    m.update(y, logits)
    r = m.compute()
    assert r["log_loss"] == pytest.approx(-special.log_softmax(logits.astype(float), 1)[range(24), y].mean(), tolerance)
    assert r["f1_macro"] == pytest.approx(sk.f1_score(y, logits.argmax(1), average="macro"))
    assert len(m.to_bytes()) < 2e6
    with pytest.raises(sm.InputError, match="per_class"):
        r.confusion_matrix()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinite_logits_mask_classes(dtype):
    inf = np.inf
    m = sm.Multiclass(3, input="logits", metrics=["default", "brier", "roc_auc_macro"])
    r = m.evaluate([0, 1, 2], np.array([[0, 0, -inf], [1, inf, 2], [inf, 0, inf]], dtype))
    assert r["log_loss"] == pytest.approx(2 * np.log(2) / 3)
    assert r["brier"] == pytest.approx(1 / 3)
    wrong = m.evaluate([2, 0], np.array([[0, 0, -inf], [1, 0, 0]], dtype))
    assert (wrong["log_loss"], wrong["perplexity"], wrong["accuracy"]) == (inf, inf, 0.5)
    assert m.evaluate([2, 0], [[0, 0, -inf], [0, 0, -inf]], sample_weight=[0, 1])["log_loss"] == np.log(2)
    binary = sm.Binary("logits").evaluate([0, 1], np.array([-inf, inf], dtype))
    assert (binary["log_loss"], binary["roc_auc"], binary["brier"], binary["ece"]) == (0, 1, 0, 0)


def test_probabilities_on_calibration_edges_fall_as_in_scikit_learn():
    from sklearn.calibration import calibration_curve

    edges = np.linspace(0, 1, 16)
    p = np.clip(np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -1), np.arange(16) / 15]), 0, 1)
    y = np.random.default_rng(0).integers(0, 2, len(p))
    ours = sm.Binary("probabilities").evaluate(y, p).calibration_curve()
    np.testing.assert_allclose(ours, calibration_curve(y, p, n_bins=15, strategy="uniform"), rtol=1e-12)


def test_two_class_brier_is_the_binary_score():
    y, p = SCENARIOS["binary probabilities"].data(100)
    r = sm.Multiclass(2, input="probabilities", metrics="brier").evaluate(y, np.c_[1 - p, p])
    assert r["brier"] == pytest.approx(sk.brier_score_loss(y, p))


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=100), st.integers(0, 100))
def test_quantiles_and_medians_follow_numpy(values, percent):
    r = sm.Summary(quantiles=percent / 100).evaluate(values)
    assert r[f"p{percent}"] == np.quantile(values, percent / 100, method="inverted_cdf")
    assert sm.Regression(metrics="median_ae").evaluate(values, [0] * len(values))["median_ae"] == np.median(
        np.abs(values)
    )
