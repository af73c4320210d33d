import pytest

from rbmkit.kernels import spike_slab
from tests.kernels.twins import COUNTERS, ROWS, WIDTH, check_twins, noise

U, OTHER = noise(ROWS, WIDTH), noise(ROWS, WIDTH, seed=1)
ALPHA, MU = noise(WIDTH, seed=2).exp(), noise(WIDTH, seed=3)


@pytest.mark.parametrize("extra", [None, OTHER], ids=["alone", "with_phi"])
def test_the_native_drive_equals_its_twin(extra):
    check_twins(spike_slab.drive, U, extra, ALPHA, MU)


def test_native_slabs_equal_their_twins():
    check_twins(spike_slab.sample_slabs, U, (OTHER > 0.5).float(), ALPHA, MU, COUNTERS)


def test_native_moments_equal_their_twins():
    check_twins(spike_slab.weighted_moments, U, OTHER.sigmoid(), noise(ROWS, seed=4), ALPHA, MU)
