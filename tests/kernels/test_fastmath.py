import numpy as np
import pytest
from scipy import special

from rbmkit.kernels.numba import fastmath


@pytest.mark.parametrize(
    ("fast", "exact", "points"),
    [
        (fastmath.exp, np.exp, np.linspace(-86, 87, 2001)),
        (fastmath.log, np.log, np.geomspace(1e-37, 1e38, 2001)),
        (fastmath.log, np.log, np.linspace(0.5, 2, 2001)),
        (fastmath.sigmoid, special.expit, np.linspace(-59, 200, 2001)),
        (fastmath.softplus, lambda x: np.logaddexp(0, x), np.linspace(-80, 200, 2001)),
    ],
)
def test_relative_error_is_a_few_roundings(fast, exact, points):
    points = points.astype(np.float32)
    np.testing.assert_allclose([fast(x) for x in points], exact(points.astype(float)), rtol=4e-7)


def test_infinities_and_nan_keep_their_meaning():
    infinity, nan = np.float32("inf"), np.float32("nan")
    assert (fastmath.sigmoid(-infinity), fastmath.sigmoid(infinity)) == (0, 1)
    assert (fastmath.softplus(-infinity), fastmath.softplus(infinity)) == (0, infinity)
    assert np.isnan([fastmath.exp(nan), fastmath.sigmoid(nan), fastmath.softplus(nan)]).all()
