"""--versus and --cluster."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import f1_score, mean_absolute_error

import streammetrics as sm
from tests.cli.support import LABELS, REGRESSION, SCORES, append, count_is, running, scored_log, write

FIELDS = ["a", "b", "value", "low", "high", "p_value"]


@pytest.fixture
def log():
    """`old` is `score` with noise."""
    frame, random = scored_log(2000), np.random.default_rng(1)
    frame["old"] = (frame["score"] + random.normal(0, 0.2, len(frame))).clip(0.01, 0.99).round(4)
    frame["user"] = [f"u{n}" for n in random.integers(0, 200, len(frame))]
    frame.to_csv("log", index=False)
    return frame


TWO = "--task binary --true label --pred old --versus score --input probabilities --metrics f1,roc_auc,log_loss"


def compared(log, **more):
    comparison = sm.Comparison(sm.Binary("probabilities", metrics=["f1", "roc_auc", "log_loss"]))
    comparison.update(log["label"], log["old"], log["score"], **more)
    return comparison


def as_json(differences):
    return {key: approx({name: getattr(d, name) for name in FIELDS}) for key, d in differences.items()}


def test_the_comparison_is_the_librarys(cli, log):
    report = cli("eval log", TWO, "--json").json
    assert report["versus"] == as_json(compared(log).compute()) and list(report["versus"]["f1"]) == FIELDS
    assert report["versus"]["f1"]["b"] == approx(f1_score(log["label"], log["guess"]))
    assert report["versus"]["f1"]["a"] == report["metrics"]["f1"]
    clustered = cli("eval log", TWO, "--cluster user --weight weight --json").json
    assert clustered["versus"] == as_json(compared(log, cluster=log["user"], sample_weight=log["weight"]).compute())


def test_the_table_says_which_is_better_whichever_way_a_metric_is_good(cli, log):
    out = cli("eval log", TWO, "--time time --every 3h").out
    assert "old (a) versus score (b)" in out and "The two models' f1 by period" in out
    verdicts = {line.split()[0] for line in out.splitlines() if line.endswith("b is better")}
    assert {"roc_auc", "log_loss"} <= verdicts and "a is better" not in out


def test_a_model_does_not_differ_from_itself(cli, log):
    d = cli("eval log", LABELS, "--versus guess --json").json["versus"]["f1"]
    assert (d["value"], d["low"], d["high"], d["p_value"]) == (0, 0, 0, 1)


def test_a_row_that_one_model_lacks_is_bad_for_both(cli):
    write("log", "y,p,q\ncat,cat,dog\ndog,dog,\ndog,cat,fox\n")
    flags = "eval log --task multiclass --true y --pred p --versus q --json"
    assert "line 3: column 'q'" in cli(flags).error
    report = cli(flags, "--skip-bad").json
    assert (report["count"], report["versus"]["accuracy"]["a"], report["versus"]["accuracy"]["b"]) == (2, 0.5, 0)
    assert "as many columns" in cli("eval log --task multiclass --true y --pred cat,dog --versus q").error


def test_both_models_wait_for_a_late_label(cli, log):
    log.drop(columns="label").to_csv("log", index_label="id")
    log[["label"]].to_csv("labels", index_label="id")
    report = cli("eval log", TWO, "--cluster user --labels-from labels --id id --json").json
    assert report["versus"] == as_json(compared(log, cluster=log["user"]).compute())


def test_clusters_widen_the_interval_and_hold_back_an_alert(cli):
    random = np.random.default_rng(0)
    users, y = random.integers(0, 40, 4000), random.normal(size=4000)
    pd.DataFrame({"y": y, "p": y + random.normal(size=40)[users], "user": users}).to_csv("log")
    mae = mean_absolute_error(y, pd.read_csv("log")["p"])
    flags = ("eval log", REGRESSION, f"--alert 'mae>{mae - 0.05}' --json")
    naive, honest = cli(*flags), cli(*flags, "--cluster user")
    assert naive.json["metrics"] == approx(honest.json["metrics"]) and "r2" in honest.json["intervals"]
    assert np.ptp(honest.json["intervals"]["mae"]) > 5 * np.ptp(naive.json["intervals"]["mae"])
    assert (naive.status, honest.status) == (1, 0)


def test_watch_resumes_a_comparison_and_show_prints_it(cli, watch, log):
    log[:700].to_csv("log", index=False)
    watch(iter([count_is(700)]), "log", TWO, "--state state")
    append("log", log[700:].to_csv(index=False, header=False))
    expected = as_json(compared(log).compute())
    assert watch(iter([count_is(2000)]), "log", TWO, "--state state").lines[-1]["versus"] == expected
    assert cli("show state --json").json["versus"] == expected
    compared(log, group=log["region"]).save("saved")
    assert cli("show saved --json").json["versus"] == expected
    assert "b is better" in cli("show saved").out


def test_the_verdicts_of_watch_allow_for_its_many_looks(log):
    with running("watch -", TWO) as process:
        process.popen.stdin.write(log.to_csv().encode())
        process.popen.stdin.close()
        out = process.output()
    d = compared(log).compute(anytime=True)["roc_auc"]
    assert "allowing for repeated looks" in out and f"{d.low:.4f} to {d.high:.4f}" in out


def test_show_leaves_out_what_only_some_states_have(cli, watch, log):
    watch(iter([count_is(2000)]), "log", TWO, "--state two")
    watch(iter([count_is(2000)]), "log", SCORES, "--metrics f1,roc_auc,log_loss --state one")
    outcome = cli("show two one --json")
    assert outcome.json["count"] == 4000 and "versus" not in outcome.json and "--versus" in outcome.err
