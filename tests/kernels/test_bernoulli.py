import pytest

from rbmkit.kernels import bernoulli
from tests.kernels.twins import COUNTERS, ROWS, WIDTH, check_twins, noise


@pytest.mark.parametrize("scale", [1, 30, 1e6])
def test_native_kernels_equal_their_twins(scale):
    field, bias = scale * noise(ROWS, WIDTH), noise(WIDTH, seed=1)
    check_twins(bernoulli.mean, field, bias)
    check_twins(bernoulli.softplus, field, bias)
    check_twins(bernoulli.log_partition, field, bias)
    check_twins(bernoulli.sample, field, bias, COUNTERS)


def test_a_slice_of_columns_is_read_rightly():
    def sliced(field, bias):
        return bernoulli.sample(field[:, 5:40], bias[5:40], COUNTERS)

    check_twins(sliced, noise(ROWS, WIDTH), noise(WIDTH, seed=1))


def test_weighted_means_equal_their_twin():
    check_twins(
        bernoulli.weighted, noise(ROWS, WIDTH).sigmoid(), noise(ROWS, seed=1), tolerance=1e-4
    )
