import math

import pytest
import torch
from scipy.stats import truncnorm

from rbmkit.kernels import half_normal
from rbmkit.kernels.random import uniform
from tests.kernels.twins import COUNTERS, ROWS, WIDTH, check_twins, noise


def test_the_kernels_equal_their_twins():
    z = 6 * noise(WIDTH, ROWS).T
    check_twins(half_normal.log_mass, z)
    check_twins(half_normal.draw, z, uniform(COUNTERS, WIDTH))


@pytest.mark.parametrize("z", [-300.0, -30.0, -10.1, -9.9, -3.0, 0.0, 2.0, 40.0])
def test_the_truncated_normal_in_float32_far_into_either_tail(z):
    law, given = truncnorm(-z, math.inf, loc=z), torch.full((5,), z)
    tails = torch.tensor([6e-8, 0.01, 0.3, 0.5, 0.9])
    assert half_normal.draw(given, tails).numpy() == pytest.approx(
        law.isf(tails.double()), rel=2e-3
    )
    log_mass = half_normal.log_mass(given)
    assert float(log_mass[0]) == pytest.approx(z - 0.5 - law.logpdf(1.0), rel=1e-5)
    assert float(half_normal.mean(given, log_mass)[0]) == pytest.approx(
        law.mean(), abs=1e-6 * (1 + abs(z))
    )
