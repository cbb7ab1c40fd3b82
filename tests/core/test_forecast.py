"""What is particular to `Forecast`."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics as sk

import streammetrics as sm
from tests.scenarios import SCENARIOS, assert_same

Y, P = SCENARIOS["forecast"].data(120)


@pytest.mark.parametrize("quantiles", [np.linspace(0.1, 0.9, 9), torch.arange(1, 10) / 10])
def test_each_central_pair_has_its_keys(quantiles):
    keys = list(sm.Forecast(quantiles).compute())
    assert keys[:4] == ["pinball", "pinball_0.1", "pinball_0.2", "pinball_0.3"]
    assert keys[10:] == [f"{kind}_0.{level}" for level in (8, 6, 4, 2) for kind in ("coverage", "width")]
    assert list(sm.Forecast((0.025, 0.3, 0.975)).compute())[4:] == ["coverage_0.95", "width_0.95"]


def test_columns_go_by_the_order_of_the_quantiles_or_by_name():
    wanted = sm.Forecast().evaluate(Y, P)
    assert_same(sm.Forecast((0.9, 0.5, 0.1)).evaluate(Y, P[:, ::-1]), wanted)
    assert_same(sm.Forecast().evaluate(Y, pd.DataFrame(P[:, ::-1], columns=[0.9, 0.5, 0.1])), wanted)
    assert_same(sm.Forecast().evaluate(Y.reshape(10, 12), P.reshape(10, 12, 3)), wanted)


@pytest.mark.parametrize("shape", [(120,), (120, 1)])
def test_one_quantile(shape):
    m = sm.Forecast(0.9)
    m.update(Y, P[:, 2].reshape(shape))
    assert list(m.compute().values()) == pytest.approx([sk.mean_pinball_loss(Y, P[:, 2], alpha=0.9)] * 2)


def test_coverage_has_wilsons_interval():
    covered = int(((P[:, 0] <= Y) & (P[:, 2] >= Y)).sum())
    wanted = stats.binomtest(covered, len(Y)).proportion_ci(0.9, "wilson")
    assert sm.Forecast().evaluate(Y, P).confidence_interval("coverage_0.8", 0.9) == pytest.approx(tuple(wanted))


def test_crossed_quantiles_cover_nothing():
    m = sm.Forecast((0.25, 0.75))
    m.update([2], [[3, 1]])
    r = sm.from_bytes(m.to_bytes()).compute()
    assert (r["coverage_0.5"], r["width_0.5"]) == (0, -2)


def test_mistakes():
    for quantiles in ([], [10, 90], [0.5, 0.5], {0.1, 0.9}, "0.5", np.arange(1, 2000) / 2000):
        with pytest.raises(sm.InputError, match="quantile"):
            sm.Forecast(quantiles)
    for key, advice in [("pinball_0.2", "that quantile"), ("coverage_0.9", "central pair"), ("coverage", "_0.8'")]:
        with pytest.raises(sm.InputError, match=advice):
            sm.Forecast(metrics=key)
    for wrong in (P.T, P[:, :2], P[:, 0]):
        with pytest.raises(sm.InputError, match="3 quantiles on the last axis"):
            sm.Forecast().update(Y, wrong)
