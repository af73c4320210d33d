import itertools

import numpy as np
import torch

from rbmkit.plot import measures


def rows(seed, n_rows, share_missing):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(n_rows, 6))
    return np.where(generator.random(values.shape) < share_missing, np.nan, values)


def test_correlations_use_complete_pairs_of_different_columns():
    data, samples, owner = rows(0, 50, 0.2), rows(1, 40, 0), np.array([0, 1, 2, 3, 3, 3])
    expected = []
    for pair in itertools.combinations(range(6), 2):
        if owner[pair[0]] != owner[pair[1]]:
            both = data[:, pair][~np.isnan(data[:, pair]).any(1)]
            expected.append([np.corrcoef(own.T)[0, 1] for own in (both, samples[:, pair])])
    found = measures.correlations(torch.tensor(data), torch.tensor(samples), owner)
    np.testing.assert_allclose(sorted(zip(*found, strict=True)), sorted(expected))


def test_a_real_mean_is_placed_within_the_range_of_the_data():
    data = torch.tensor([[0, 10, 5], [1, 30, 5], [torch.nan, torch.nan, 5]])
    found = measures.means(data, torch.tensor([[1.0, 15, 7]]), slice(1, 3))
    np.testing.assert_allclose(found, [[0.5, 0.5], [1, 0.25]])
