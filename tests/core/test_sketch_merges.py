"""Merging tables straight from another arena gives the bins that adding the rows would."""

import numpy as np
import pytest

import streammetrics as sm


@pytest.mark.parametrize("max_bins", [7, 1024, 1500])
@pytest.mark.parametrize("distinct", [1023, 1024, 1025, 1501, 20_000])
def test_pooled_groups_have_the_bins_of_their_rows(max_bins, distinct):
    random = np.random.default_rng(distinct)
    scores = random.permutation(random.normal(size=distinct).repeat(2))
    truth, groups = random.integers(2, size=len(scores)), random.integers(40, size=len(scores))
    whole, grouped = (sm.Binary("scores", max_bins=max_bins) for _ in range(2))
    whole.update(truth, scores)
    grouped.update(truth, scores, group=groups)
    for pooled in (grouped, sm.from_bytes(grouped.to_bytes())):
        assert np.array_equal(pooled.compute().roc_curve(), whole.compute().roc_curve())
