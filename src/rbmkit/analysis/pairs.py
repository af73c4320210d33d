"""How strongly each pair of columns is associated, in two tables.

A column of numbers becomes its standardised rank, and one of k labels k whitened indicators. A
pair's block of covariances then has, as its norm over √(the lesser degrees of freedom), Spearman's
ρ, the correlation ratio of ranks, or Cramér's V. The norm of two blocks' difference also shows an
association that has the right strength but joins the wrong labels.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from rbmkit.analysis.aligned import Aligned
from rbmkit.analysis.columns import FALSE_ALARM
from rbmkit.data.cells import Array

MOST_COLUMNS, _MOST_COORDINATES, _MOST_ROWS, _MOST_LABELS = 200, 1200, 10_000, 21
_DIFFERENCE, _FEWEST_ROWS = 0.1, 10


class _Products(NamedTuple):
    """For each pair of coordinates: the mean product and squared product, and how many rows."""

    mean: Array
    square: Array
    n_rows: Array


def _coordinates(column: Array, size: int) -> Array:
    """(rows, ``size``), centred and scaled over the cells that are there, and 0 at the others."""
    points, is_there = np.zeros((len(column), size)), ~np.isnan(column)
    if not is_there.any():
        return points
    if size == 1:
        values = rankdata(column[is_there])[:, None]
        scale = values.std(0)
    else:
        values = np.minimum(column[is_there], size - 1)[:, None] == np.arange(size)
        scale = np.sqrt(values.mean(0))
    points[is_there] = (values - values.mean(0)) / np.where(scale > 0, scale, 1)
    return points


def _products(rows: Array, sizes: Array) -> _Products:
    points = np.hstack([_coordinates(*column) for column in zip(rows.T, sizes, strict=True)])
    points, is_there = points.astype(np.float32), (~np.isnan(rows)).astype(np.float32)
    count = (is_there.T @ is_there).repeat(sizes, 0).repeat(sizes, 1)
    mean, square = (power.T @ power / count.clip(1) for power in (points, points**2))
    return _Products(mean, square, count.clip(1))


def compare_pairs(tables: Aligned) -> pd.DataFrame:
    """A row for each pair, from the least alike: see ``Comparison.pairs``."""
    n_labels = np.array([len(tables.labels.get(at, ())) for at in range(len(tables.names))])
    sizes = np.where(n_labels > 2, n_labels.clip(max=_MOST_LABELS), 1)
    columns = tables.most_varied(min(MOST_COLUMNS, int(_MOST_COORDINATES / sizes.mean())))
    sizes = sizes[columns]
    real, synthetic = (
        _products(rows[:_MOST_ROWS, columns], sizes) for rows in (tables.real, tables.synthetic)
    )
    starts, (first, second) = sizes.cumsum() - sizes, np.triu_indices(len(sizes), 1)
    freedom = np.minimum(sizes[first], sizes[second]).clip(2) - 1
    is_signed = n_labels[columns[first]] + n_labels[columns[second]] == 0

    def by_pair(values: Array, how: np.ufunc = np.add) -> Array:
        return np.asarray(
            how.reduceat(how.reduceat(values, starts), starts, 1)[first, second], float
        )

    def norm(block: Array) -> Array:
        return np.asarray(np.sqrt(by_pair(block**2) / freedom))

    def strength(products: _Products) -> Array:
        return np.where(is_signed, by_pair(products.mean), norm(products.mean)).clip(-1, 1)

    # Chance explains a norm up to its expected size plus z errors of the block's noisiest entry.
    pooled = real.square * real.n_rows + synthetic.square * synthetic.n_rows
    error = np.sqrt(
        np.maximum(pooled / (real.n_rows + synthetic.n_rows), 1)
        * (1 / real.n_rows + 1 / synthetic.n_rows)
    )
    z = -ndtri(FALSE_ALARM / max(len(first), 1))
    chance = norm(error) + z * by_pair(error, np.maximum) / np.sqrt(freedom)
    difference, names = norm(real.mean - synthetic.mean), np.array(tables.names, object)[columns]
    pairs = pd.DataFrame(
        {
            "first": names[first],
            "second": names[second],
            "real": strength(real),
            "synthetic": strength(synthetic),
            "difference": difference,
            "is_off": difference > np.maximum(_DIFFERENCE, chance),
        }
    )
    is_known = by_pair(np.minimum(real.n_rows, synthetic.n_rows), np.minimum) >= _FEWEST_ROWS
    return pairs[is_known].sort_values(
        ["is_off", "difference"], ascending=False, kind="stable", ignore_index=True
    )
