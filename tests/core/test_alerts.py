"""Alerts fire on evidence, once, and recover only on evidence."""

import copy
import json
import pickle
import time

import numpy as np
import pytest

import streammetrics as sm
from tests import simulations
from tests.core.test_drift import filled, scored

WINDOWS = {
    "panes": simulations.PANES,
    "rows": sm.RowWindow(5000),
    "decay": sm.Decay(2000),
    "none": None,
}


def rows(right, wrong):
    return np.ones(right + wrong), np.arange(right + wrong) < right


def told(changes):
    return [(change.rule, change.group, change.state) for change in changes]


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("excess", [1, 3])
def test_a_healthy_stream_at_the_limit_stays_quiet(window, excess):
    assert not list(simulations.alerted(0, [0.1] * 1000, excess=excess, window=window))


def test_so_do_its_groups_and_a_limit_from_few_rows():
    assert not list(simulations.alerted(0, [0.1] * 500, groups=20))
    assert not [change for seed in range(8) for change in simulations.alerted(seed, [0.1] * 200, reference_rows=500)]


def test_bursts_would_fire_if_they_were_not_measured(monkeypatch):
    assert not list(simulations.alerted(0, [0.1] * 1000, excess=8))
    monkeypatch.setattr("streammetrics._alerts.evidence.Variation.add", lambda *arguments: None)
    assert list(simulations.alerted(0, [0.1] * 1000, excess=8))


def test_a_small_rise_in_errors_is_found_soon():
    assert np.median([simulations.delay(seed, 60) for seed in range(21)]) <= 3400


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_a_stream_that_stays_bad_fires_once(window):
    assert [change.state for _, change in simulations.alerted(0, [0.125] * 1000, window=window)] == ["firing"]


def test_an_incident_fires_at_once_and_recovers_when_it_has_left_the_window():
    (start, fired), (end, recovered) = simulations.alerted(0, [0.05] * 100 + [0.6] * 20 + [0.05] * 100)
    assert 100 < start <= 103 < 150 < end < 175
    assert (fired.state, recovered.state, fired.limit, recovered.count) == ("firing", "recovered", 0.9, 5000)
    assert fired.interval[0] < fired.value < fired.interval[1] < 0.9 < recovered.interval[0]
    assert str(fired).startswith("accuracy<0.9 overall is firing: accuracy is 0.")


def test_a_few_rows_fire_only_if_they_are_overwhelming():
    m, alerts = sm.Binary(), sm.Alerts(["accuracy < 0.8", "MCC<-2"])
    for group, counts in {"large": (950, 50), "one": (0, 1), "four": (1, 3), "bad": (0, 30)}.items():
        m.update(*rows(*counts), group=group)
    assert told(alerts.check(m)) == [("accuracy<0.8", "bad", "firing")] == told(alerts.firing)
    assert alerts.check(m) == []


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_small_healthy_groups_stay_quiet_whatever_the_metric(size):
    rng, groups = np.random.default_rng(0), np.arange(100 * size) // size
    y, (labels, scores) = rng.normal(size=len(groups)), scored(len(groups))
    miss = sm.RowMean("miss", lambda y, p: y != (p >= 0.5))
    watched = [
        (sm.Regression(), (y, y + rng.normal(size=len(y)) / 2), ["r2<0.7", "pearson<0.85"]),
        (sm.Regression(), (y.round(), np.zeros(len(y))), ["mae>0.9", "bias>0.1"]),
        (sm.Summary(), (y,), ["std>1.05", "std<0.95"]),
        (sm.Binary("probabilities", metrics=miss), (labels, scores), ["miss>0.3"]),
        (sm.Drift(sm.Binary("probabilities").evaluate(*scored(2000))), (scores,), ["psi>0.25", "jensen_shannon>0.2"]),
    ]
    for m, data, rules in watched:
        assert sm.Alerts(rules).check(filled(m, *data, group=groups)) == []


@pytest.mark.parametrize("size", [50, 200])
def test_an_estimate_allows_for_the_luck_of_which_rows_came(size):
    rng = np.random.default_rng(0)
    known, live = (rng.choice([0.001, 0.45, 0.99], rows, p=[0.9, 0.08, 0.02]) for rows in (200_000, 100 * size))
    reference = sm.Binary("probabilities").evaluate(rng.random(len(known)) < known, known)
    alerts = sm.Alerts(["estimated_f1<reference", "estimated_recall<reference"], reference=reference)
    assert alerts.check(filled(sm.Drift(reference), live, group=np.arange(len(live)) // size)) == []
    none_positive = filled(sm.Drift(reference), np.minimum(live, 0.45))
    assert len(alerts.check(none_positive)) == 2
    assert none_positive.compute().confidence_interval("estimated_f1")[1] > 0


def test_a_plain_breach_fires_at_once_without_an_interval_or_any_spread():
    y = np.random.default_rng(0).normal(size=200)
    rules = ["r2<0.7", "pearson<0.9"]
    assert [change.rule for change in sm.Alerts(rules).check(filled(sm.Regression(), y, y[::-1]))] == rules
    rules = ["mean>1", "std<0.1", "sum>79"]
    assert [change.rule for change in sm.Alerts(rules).check(filled(sm.Summary(), [2] * 40))] == rules


def test_a_dead_service_has_no_data_and_does_not_recover(monkeypatch):
    now = [1.8e9]
    monkeypatch.setattr(time, "time", lambda: now[0])
    m, alerts = sm.Binary(window=sm.TimeWindow("10s")), sm.Alerts(["accuracy<0.8", "count<100"])

    def later(*counts):
        now[0] += 60
        m.update(*rows(*counts), group="eu")
        return [(rule, state) for rule, group, state in told(alerts.check(m)) if group == "eu"]

    assert later(100, 100) == [("accuracy<0.8", "firing")]
    assert later(0, 0) == [("accuracy<0.8", "no data"), ("count<100", "firing")]
    assert later(0, 0) == later(2, 0) == [] and len(alerts.firing) == 4
    assert later(100, 100) == [("accuracy<0.8", "firing"), ("count<100", "recovered")]
    assert later(200, 0) == [("accuracy<0.8", "recovered")] and not alerts.firing


def test_each_group_has_its_own_reference():
    reference, live = sm.Binary(metrics="f1"), sm.Binary()
    for group, before, after in [("weak", 1400, 1400), ("strong", 1900, 1600), ("new", None, 1000)]:
        if before:
            reference.update(*rows(before, 2000 - before), group=group)
        live.update(*rows(after, 2000 - after), group=group)
    changes = sm.Alerts("accuracy<reference-0.02", reference=reference).check(live)
    assert {c.group: round(c.limit, 3) for c in changes} == {None: 0.805, "strong": 0.93, "new": 0.805}
    assert told(sm.Alerts("count<reference*0.6", reference=live.compute()).check(reference)) != []


def test_rules_name_drift_estimates_and_users_metrics():
    reference = filled(sm.Binary("probabilities"), *scored(20_000))
    rules = ["psi>0.2", "estimated_f1<reference-0.05"]
    for shift, fired in [(0, []), (-2, rules)]:
        live = filled(sm.Drift(reference), scored(5000, shift, 1)[1])
        assert [change.rule for change in sm.Alerts(rules, reference=reference).check(live)] == fired
    own = [sm.Derived("Cost", lambda r: 5 * r.fn / r.weight), sm.RowMean("miss", lambda y, p: y != p)]
    m = filled(sm.Binary(metrics=own, nan_policy="omit"), *rows(500, 500))
    m.update_one(None, 1)
    assert len(sm.Alerts(["Cost>2", "Cost>2.45", "miss>0.3", "skipped>0", "late>0"]).check(m)) == 3


def test_a_metric_without_an_interval_goes_by_how_its_panes_vary():
    rng, m, alerts = np.random.default_rng(0), sm.Regression(window=sm.RowWindow(5000, 100)), sm.Alerts("r2<0.75")
    m.update(y := rng.normal(size=2000), y + rng.normal(size=2000) * 0.49)
    changes = []
    for noise in [0.5] * 300 + [0.7] * 30:
        m.update(y := rng.normal(size=100), y + rng.normal(size=100) * noise)
        changes += [(noise, change.state) for change in alerts.check(m)]
    assert changes == [(0.7, "firing")]


def test_a_shared_and_its_pending_labels(tmp_path):
    with sm.Shared(sm.Binary(), tmp_path / "m.db") as shared:
        shared.update(*rows(10, 90))
        shared.record_prediction(list(range(20)), [1] * 20)
        changes = sm.Alerts(["accuracy<0.5", "pending>10"]).check(shared)
    assert [change.value for change in changes] == [0.1, 20]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_keeps_the_reference_and_what_stands(clone):
    reference = filled(sm.Binary(metrics="f1"), *rows(900, 100), group="eu")
    m = filled(sm.Binary(), *rows(500, 500), group="eu")
    alerts = sm.Alerts("sensitivity<reference-0.02", reference=reference, false_alarm=0.01)
    alerts.check(m)
    twin = clone(alerts)
    assert (repr(twin), twin.firing, twin.check(m)) == (repr(alerts), alerts.firing, [])
    m.update(*rows(9000, 0), group="eu")
    assert twin.check(m) == alerts.check(m) != []


def test_the_state_survives_a_restart():
    m, alerts = sm.Binary(window=sm.RowWindow(400, 100)), sm.Alerts(["accuracy<0.8", "count>0"])
    m.update(*rows(100, 300), group=("eu", 1))
    alerts.check(m)
    resumed = sm.Alerts(["accuracy<0.8"])
    resumed.load_state_dict(json.loads(json.dumps(alerts.state_dict(), allow_nan=False)))
    assert resumed.firing == alerts.firing[:2] and resumed.check(m) == []
    assert resumed.state_dict()["variations"] == alerts.state_dict()["variations"] != []
    with pytest.raises(sm.FormatError):
        resumed.load_state_dict({"version": 1, "standing": [[1]]})
    assert len(resumed.firing) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sm.Alerts("f1 is low"), "is not a rule"),
        (lambda: sm.Alerts("f1<reference"), "needs reference="),
        (lambda: sm.Alerts("f1<reference", reference=sm.Binary()), "too few rows"),
        (lambda: sm.Alerts("psi>reference", reference=sm.Binary()), "cannot set the limit"),
        (lambda: sm.Alerts("f1<0.5", false_alarm=5), "from 0 to 1"),
        (lambda: sm.Alerts("acuracy<0.5").check(sm.Binary()), "Did you mean 'accuracy'"),
        (lambda: sm.Alerts("pending>5").check(sm.Binary()), "late labels of a Shared"),
        (lambda: sm.Alerts("f1<0.5").check({"f1": 0.2}), "accumulator, Shared or Result"),
    ],
)
def test_mistakes_say_what_to_change(call, message):
    with pytest.raises(sm.InputError, match=message):
        call()
