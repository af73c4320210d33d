"""The automatic weight decay."""

import numpy as np
import pandas as pd
import pytest

from rbmkit import RBM
from tests.estimators.examples import bits

pytestmark = pytest.mark.filterwarnings("ignore::rbmkit.exceptions.RBMWarning")


def test_it_follows_the_effective_number_of_rows():
    X, halved = bits(1000), 7.0 * (np.arange(1000) % 2)
    assert RBM(2, n_iter=0).fit(X).weight_decay_ == pytest.approx(2 / 1000)
    assert RBM(2, n_iter=0).fit(X, sample_weight=halved).weight_decay_ == pytest.approx(2 / 500)


def test_it_grows_with_the_sites_of_an_alignment():
    letters = pd.DataFrame(np.random.default_rng(0).choice(list("ACGT"), (1000, 20)))
    assert RBM(2, n_iter=0).fit(letters).weight_decay_ == pytest.approx(6 / 1000)
