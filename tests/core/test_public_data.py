"""Published figures from NIST, ProPublica, pROC and FiveThirtyEight, streamed in uneven batches."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import streammetrics as sm
from tests.scenarios import stream

POLYNOMIALS = ["Filip", "Norris", "Pontius", "Wampler1", "Wampler2", "Wampler3", "Wampler4", "Wampler5"]


@pytest.mark.parametrize("name", [*POLYNOMIALS, "Longley"])
def test_nist_certified_r2(public_data, name):
    lines = (public_data / "nist" / f"{name}.dat").read_text().splitlines()
    header = "\n".join(lines[:60])
    coefficients = [Fraction(value) for value in re.findall(r"^\s+B\d+\s+(\S+)", header, re.M)]
    rows = [list(map(Fraction, line.split())) for line in lines[60:] if line.strip()]
    terms = [[1, *x] if name == "Longley" else [x[0] ** k for k in range(len(coefficients))] for _, *x in rows]
    y = np.array([float(row[0]) for row in rows])
    p = np.array([float(sum(b * t for b, t in zip(coefficients, row, strict=True))) for row in terms])
    certified = float(re.search(r"R-Squared\s+(\S+)", header)[1])
    assert stream(sm.Regression(), (y, p)).compute()["r2"] == pytest.approx(certified, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "mean", "deviation", "tolerance"),
    [
        ("Lew", -177.435, 277.332168044316, 1e-14),
        ("Lottery", 518.958715596330, 291.699727470969, 1e-14),
        ("Mavro", 2.001856, 0.000429123454003053, 1e-12),
        ("Michelso", 299.8524, 0.0790105478190518, 1e-13),
        ("NumAcc1", 10000002, 1, 1e-15),
        ("NumAcc2", 1.2, 0.1, 1e-14),
        # Storing these decimals as float64 already costs this much.
        ("NumAcc3", 1000000.2, 0.1, 1e-9),
        ("NumAcc4", 10000000.2, 0.1, 1e-8),
    ],
)
def test_nist_certified_mean_and_deviation(public_data, name, mean, deviation, tolerance):
    text = (public_data / "nist" / f"{name}.dat").read_text()
    values = np.array(re.split(r"Data: +Y\s+-+", text)[-1].split(), float)
    r = stream(sm.Summary(), (values,)).compute()
    assert (r["mean"], r["std"]) == (pytest.approx(mean, rel=1e-14), pytest.approx(deviation, rel=tolerance))


def test_propublica_tables(public_data):
    frame = pd.read_csv(public_data / "compas_two_year.csv")
    m = stream(sm.Binary("scores", threshold=5), (frame.two_year_recid, frame.decile_score), group=frame.race)
    results = {"all": m.compute(), **m.compute_groups()}
    published = {
        "all": (2681, 1282, 1216, 2035, 32.35, 37.40),
        "African-American": (990, 805, 532, 1369, 44.85, 27.99),
        "Caucasian": (1139, 349, 461, 505, 23.45, 47.72),
    }
    for group, figures in published.items():
        r = results[group]
        assert (r.tn, r.fp, r.fn, r.tp, round(100 * r["fpr"], 2), round(100 * r["fnr"], 2)) == figures
    assert results["all"]["roc_auc"] == pytest.approx(0.7021662544019724, rel=1e-13)


@pytest.mark.parametrize(
    ("score", "auc", "variance"),
    [
        ("s100b", 0.7313685637, 0.00266868245717244),
        ("ndka", 0.611957994579946, 0.0031908105493913),
        ("wfns", 0.823678861788618, 0.00146991470882363),
    ],
)
def test_proc_auc_and_delong_interval(public_data, score, auc, variance):
    frame = pd.read_csv(public_data / "asah.csv")
    r = stream(sm.Binary("scores", labels=("Good", "Poor")), (frame.outcome, frame[score])).compute()
    half = 1.959963984540054 * variance**0.5
    assert r["roc_auc"] == pytest.approx(auc, abs=1e-10)
    assert r.confidence_interval("roc_auc") == pytest.approx((auc - half, auc + half), abs=1e-10)


def test_nfl_forecasts(public_data):
    frame = pd.read_csv(public_data / "nfl_elo_games.csv").query("result1 != 0.5").reset_index()
    r = stream(sm.Binary("probabilities"), (frame.result1, frame.elo_prob1)).compute()
    assert (r["brier"], r["log_loss"]) == pytest.approx((0.21170496017202872, 0.6108828628980469), rel=1e-13)
    low, high = r.bounds("roc_auc")
    assert low <= 0.7092858041301975 <= high
    assert r["roc_auc"] == pytest.approx(0.7092858041301975, abs=1e-5)
