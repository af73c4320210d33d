import pytest

from rbmkit.kernels import spike_slab
from tests.kernels.twins import COUNTERS, ROWS, WIDTH, check_twins, noise

U, OTHER = noise(ROWS, WIDTH), noise(ROWS, WIDTH, seed=1)
LOG_ALPHA, MU = noise(WIDTH, seed=2), noise(WIDTH, seed=3)


@pytest.mark.parametrize("extra", [None, OTHER], ids=["alone", "with_phi"])
def test_the_native_drive_and_mean_equal_their_twins(extra):
    check_twins(spike_slab.drive, U, extra, LOG_ALPHA, MU)
    check_twins(spike_slab.independent_mean, U, extra, LOG_ALPHA, MU, noise(WIDTH, seed=5))


@pytest.mark.parametrize("threshold", [-9, 0.5, 2.5, 9], ids=["all", "some", "few", "none"])
def test_native_slabs_equal_their_twins(threshold):
    check_twins(spike_slab.sample_slabs, U, (threshold < OTHER).float(), LOG_ALPHA, MU, COUNTERS)


@pytest.mark.parametrize("shape", [(ROWS, WIDTH), (5, 4500)])
def test_native_moments_equal_their_twins(shape):
    n_rows, width = shape
    vectors = noise(n_rows, seed=4), noise(width, seed=2), noise(width, seed=3)
    means = noise(*shape, seed=1).sigmoid()
    check_twins(spike_slab.weighted_moments, noise(*shape), means, *vectors)


@pytest.mark.parametrize("n_filters", [WIDTH, 7], ids=["dense", "shared"])
def test_the_native_gauge_equals_its_twin(n_filters):
    def fixed(*parameters):
        spike_slab.fix_gauge(*parameters)
        return parameters

    weights = noise(ROWS, n_filters)
    weights[:, 3] = 0
    check_twins(fixed, weights, LOG_ALPHA, MU)
