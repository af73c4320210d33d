import itertools

import numpy as np
import pytest
import torch

from rbmkit.plot import measures


def rows(seed, n_rows, share_missing):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(n_rows, 6))
    return np.where(generator.random(values.shape) < share_missing, np.nan, values)


@pytest.mark.parametrize("share_missing", [0, 0.3])
def test_nearest_matches_a_double_loop(share_missing):
    data, weights = rows(0, 25, share_missing), np.array([1, 1, 1, 0.5, 0.5, 0.5])
    queries, itself = np.vstack([data[[3, 20]], rows(1, 4, share_missing)]), [3, 20, *[-1] * 4]
    expected = np.full(len(queries), np.inf)
    for (i, query), (j, row) in itertools.product(enumerate(queries), enumerate(data)):
        shared = weights[~np.isnan(query - row)].sum()
        if j != itself[i] and shared > weights[~np.isnan(query)].sum() / 2:
            distance = np.nansum(weights * (query - row) ** 2) * weights.sum() / shared
            expected[i] = min(expected[i], distance)
    found = measures.nearest(
        torch.tensor(queries), torch.tensor(data).split(7), *map(torch.tensor, (itself, weights))
    )
    np.testing.assert_allclose(found, expected)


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
