"""Logs that could give a wrong number in silence give the right one, a refusal or a warning."""

import csv

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import log_loss

import streammetrics as sm
from streammetrics._cli.commands import common
from tests.cli.support import LABELS, count_is, scored_log, write

BINARY = "eval log --task binary --true y --json"


def two_scores(positive, negative, yes=1, no=0):
    write("log", f"y,{positive},{negative}\n" + f"{yes},0.9,0.1\n{no},0.2,0.8\n" * 60)


@pytest.mark.parametrize(
    ("positive", "negative", "labels"),
    [
        ("p_yes", "p_no", ()),
        ("True", "False", ()),
        ("Y_prob", "N_prob", ()),
        ("probYes", "probNo", ()),
        ("p1", "p0", ()),
        ("score_pos", "score_neg", ()),
        ("Positive", "Negative", ()),
        ("p_fraud", "p_not_fraud", ()),
        ("isSpam", "isNonSpam", ()),
        ("p_true", "p_other", ()),
        ("p_1", "p_0", ("yes", "no")),
        ("p_1", "p_0", ("1", "0")),
        ("p_yes", "p_no", ("true", "false")),
        ("Iris-virginica", "Iris-setosa", ("Iris-virginica", "Iris-setosa")),
        ("p_spam", "p_rest", ("spam", "ham")),
    ],
)
def test_the_positive_column_first_is_refused_and_second_is_read(cli, positive, negative, labels):
    two_scores(positive, negative, *labels)
    flags = f"--labels {labels[1]},{labels[0]}" if labels else ""
    assert "List the columns in that order" in cli(BINARY, f"--pred {positive},{negative}", flags).error
    outcome = cli(BINARY, f"--pred {negative},{positive}", flags)
    assert (outcome.json["metrics"]["roc_auc"], outcome.err) == (1, "")


def test_one_column_that_names_another_class_is_refused(cli):
    write("log", "y,p_dog,p_cat,p_rest\ncat,0.1,0.8,0.1\n")
    flags = "--task multiclass --true y --pred p_dog,p_cat,p_rest --labels cat,dog,fox"
    assert "List the columns in that order" in cli("eval log", flags).error


def test_where_names_do_not_tell_a_result_below_chance_does(cli, watch):
    two_scores("fraud", "legit")
    assert "roc_auc is below chance" in cli(BINARY, "--pred fraud,legit").err
    assert cli(BINARY, "--pred legit,fraud").err == cli(BINARY, "--pred legit --input probabilities").err == ""
    told = watch(iter([count_is(120)]), "log --task binary --true y --pred fraud,legit --metrics accuracy")
    assert told.err.count("accuracy is below chance") == 1
    write("log", '{"y": 1, "p": [0.9, 0.1]}\n{"y": 0, "p": [0.2, 0.8]}\n' * 20)
    assert "below chance" in cli(BINARY, "--pred p --input probabilities").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pred v1,v2", "log, line 2: the two probabilities do not sum to 1"),
        ("--pred both --input probabilities", "log, line 2: the two probabilities do not sum to 1"),
        ("--pred v1,v2 --input scores", "rise and fall together"),
        ("--pred v1,v2 --input logits", "rise and fall together"),
    ],
)
def test_two_models_are_not_taken_for_two_classes_in_silence(cli, flags, message, monkeypatch):
    monkeypatch.setattr(common, "BLOCK_BYTES", 200)
    write("log", "y,v1,v2,both\n" + '1,0.9,0.6,"[0.9, 0.6]"\n0,0.1,0.3,"[0.1, 0.3]"\n' * 20)
    assert cli(BINARY, flags).err.count(message.split(": ")[-1]) == 1 and message in cli(BINARY, flags).err
    write("log", "y,v1,v2,both\n" + '1,0.33,0.66,"[0.33, 0.66]"\n0,0.9,0.1,"[0.9, 0.1]"\n' * 20)
    assert cli(BINARY, flags).err == ""


@pytest.mark.parametrize("column", ["{}", "p_{}", "P({})", "{} score"])
@pytest.mark.parametrize(
    "classes",
    [
        ["Iris-setosa", "Iris-versicolor", "Iris-virginica"],
        ["class_1", "class_2", "class_3"],
        ["T1", "T2", "T3"],
        ["low risk", "some risk", "high risk"],
    ],
)
def test_columns_named_as_the_classes(cli, classes, column):
    scores, truth = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.5, 0.1, 0.4]], [0, 1, 2]
    names = list(map(column.format, classes))
    pd.DataFrame(scores, columns=names).assign(y=classes).to_csv("log")
    report = cli(f"eval log --task multiclass --true y --pred '{','.join(names)}' --json --save saved").json
    assert report["metrics"]["log_loss"] == approx(log_loss(truth, scores))
    assert sm.load("saved").compute().labels == tuple(classes)


def test_the_classes_keep_their_spelling_through_a_join_and_a_restart(watch):
    write("log", "id,Iris-setosa,Iris-virginica\n1,0.9,0.1\n2,0.2,0.8\n")
    flags = (
        "log --task multiclass --true y --pred Iris-setosa,Iris-virginica --labels-from labels --id id --state state"
    )
    write("labels", "id,y\n1,Iris-setosa\n")
    watch(iter([count_is(1)]), flags)
    write("labels", "id,y\n1,Iris-setosa\n2,Iris-virginica\n")
    assert watch(iter([count_is(2)]), flags).lines[-1]["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("between", "block_bytes", "odd_line"), [(5000, 4 << 20, ""), (300, 500, ""), (0, 4 << 20, ""), (5, 4 << 20, "\n")]
)
@pytest.mark.parametrize("row", ["1,1,{}", "{},1,1", "1;{};1", "1\t1\t{}"])
def test_two_stray_quotes_are_pointed_out(cli, row, between, block_bytes, odd_line, monkeypatch):
    monkeypatch.setattr(common, "BLOCK_BYTES", block_bytes)
    header = row.replace("1", "label", 1).replace("1", "guess")
    notes = ["note", "fine", '"oops', *["fine"] * between, '5"', "fine"]
    lines = [(row if at else header).format(note) for at, note in enumerate(notes)]
    write("log", "\n".join(lines) + "\n" + odd_line)
    outcome = cli("eval log", LABELS, "--json")
    assert f"log, line 3: a quoted cell runs on to line {between + 4}" in outcome.err
    assert outcome.json["count"] == 3


def test_prose_with_line_breaks_is_not_taken_for_rows(cli):
    log = scored_log(50)[["label", "guess"]].assign(note="Dear all,\nwell, yes, no\n\nbest, as ever, Al")
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        log.to_csv("log", index=False, quoting=quoting)
        outcome = cli("eval log", LABELS, "--json")
        assert (outcome.json["count"], outcome.err) == (50, "")


def test_the_librarys_warnings_come_once_and_speak_of_flags(cli):
    write("log", "y,p_a,p_b,p_c,t\n" + "".join(f"a,0.9,0.6,0.1,2024-01-0{day}\n" for day in range(1, 5)))
    err = cli("eval log --task multiclass --true y --pred p_a,p_b,p_c --time t --every 1d").err
    assert err == (
        "warning: a row of --pred does not sum to 1, so the probability metrics may mislead. "
        "Normalise the rows, or pass --input logits or scores\n"
    )
    write("log", "y,v1,v2\n1,0.9,0.6\n")
    assert cli("eval log --task binary --true y --pred v1,v2").err.count("warning") == 1


def test_a_blurred_sketch_is_told_by_eval_and_show(cli):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 5000)
    scores = np.where(random.random(5000) < 0.2, random.random(5000), 0.3 + 1e-4 * (y + random.normal(size=5000)))
    pd.DataFrame({"y": y, "p": scores, "g": np.arange(5000) % 3}).to_csv("log")
    flags = "--task binary --true y --pred p --input probabilities --metrics roc_auc --max-bins 64 --group g"
    for outcome in (cli("eval log", flags, "--save saved"), cli("show saved")):
        (line,) = outcome.err.splitlines()
        assert line.startswith("warning: roc_auc is blurred") and line.endswith("Raise --max-bins")


@pytest.mark.parametrize(("metric", "count"), [("poisson_deviance", 2), ("gamma_deviance", 1), ("mae", 4)])
def test_a_value_that_a_metric_cannot_take_is_only_a_bad_row(cli, metric, count):
    write("log", "y,p\n1,1\n-1,1\n0,1\n1,0\n")
    report = cli("eval log --task regression --true y --pred p --skip-bad --json --metrics", metric).json
    assert (report["count"], report["skipped"]) == (count, 4 - count)


@pytest.mark.parametrize("pred", ["p", "q,p", "both"])
def test_a_probability_that_is_rounded_past_1_is_taken_as_1(cli, pred):
    rows = [(1, 0, 1.0000000000000002), (1, 0, 1.00001), (0, 1.00001, -0.00001), (1, 0, 1.001)]
    write("log", "y,q,p,both\n" + "".join(f'{y},{q},{p},"[{q}, {p}]"\n' for y, q, p in rows))
    report = cli(BINARY, "--input probabilities --skip-bad --pred", pred).json
    assert (report["count"], report["skipped"], report["metrics"]["brier"]) == (3, 1, 0)


@pytest.mark.parametrize("metric", ["mae", "pinball_0.9", "huber_1.0", "poisson_deviance", "r2"])
def test_the_worst_group_comes_first_by_any_metric(cli, metric):
    write("log", "y,p,g\n" + "1,1,right\n5,5,right\n1,3,wrong\n5,2,wrong\n" * 20)
    out = cli("eval log --task regression --true y --pred p --group g --metrics", metric).out
    assert out.index("wrong") < out.index("right")
