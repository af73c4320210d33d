"""Expectations given a row's observed entries, against enumeration."""

import numpy as np
import pytest
import torch

from rbmkit import RBM
from rbmkit.inference.clamped import expectations
from tests.machine import models as m
from tests.machine.models import models
from tests.oracles.statistics import LIMIT


@models()
def test_posterior_means(name):
    oracle, row = m.oracle_for(name), m.with_gaps(name, m.rows_for(name))[1]
    # A row's draws follow its contents, so copies nudged by a rounding error are independent.
    copies = row + 1e-13 * torch.arange(200)[:, None].double()
    start = m.moments_for(name, torch.float64).mean
    estimates = expectations(m.machine_for(name, torch.float64), copies, start, 15, seed=0)
    points, p = oracle.distribution(row)
    for estimate, values in zip(estimates, (points, *oracle.hidden_means(points)), strict=True):
        stderr = estimate.std(0) / len(copies) ** 0.5 + 1e-6
        assert ((estimate.mean(0) - p @ values).abs() / stderr).max() < LIMIT
        assert stderr.max() < 0.04


def test_imputations_are_the_conditional_means_and_ignore_their_neighbours():
    oracle, rows = m.oracle_for("bernoulli"), m.with_gaps("bernoulli", m.rows_for("bernoulli"))
    model = RBM.from_parameters(oracle.weights.T, oracle.a, oracle.b)
    filled = model.impute(rows.numpy(), mean=True, n_steps=400)
    exact = torch.stack([p @ points for points, p in map(oracle.distribution, rows)])
    # Each is a mean of 4 · 400 numbers in [0, 1] that are nearly independent.
    assert filled == pytest.approx(exact.numpy(), abs=LIMIT * 0.5 / 40)
    alone = model.impute(rows[[5, 1]].numpy(), mean=True, n_steps=400)
    np.testing.assert_allclose(alone, filled[[5, 1]], atol=1e-12)
