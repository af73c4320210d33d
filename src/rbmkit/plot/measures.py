"""Statistics that compare samples with data, on encoded rows with NaN where a cell is missing."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmkit.estimators.fitted import Array

_MOST_PAIRED_UNITS = 200


class Paired(NamedTuple):
    """The same statistic, measured from the data and from the model."""

    data: Array
    model: Array

    def known(self) -> "Paired":
        is_known = np.isfinite(self.data) & np.isfinite(self.model)
        return Paired(self.data[is_known], self.model[is_known])

    def correlation(self) -> float:
        """Pearson's r between the two, or NaN if either is constant."""
        if len(self.data) < 3 or not (np.ptp(self.data) and np.ptp(self.model)):
            return np.nan
        return float(np.corrcoef(self.data, self.model)[0, 1])


def means(data: Tensor, samples: Tensor, real: slice) -> Paired:
    """Each unit's mean. The ``real`` ones are placed between the data's extremes, as 0 and 1."""
    both = torch.stack([data.nanmean(0), samples.nanmean(0)]).double()
    low = data[:, real].nan_to_num(torch.inf).amin(0)
    high = data[:, real].nan_to_num(-torch.inf).amax(0)
    both[:, real] = (both[:, real] - low) / (high - low).where(high > low, torch.nan)
    return Paired(*both.numpy()).known()


def correlations(data: Tensor, samples: Tensor, unit_column: Array) -> Paired:
    """Pearson's r for pairs among the units that vary most, over the rows that have both."""
    variance = (data - data.nanmean(0)).square().nanmean(0).nan_to_num(0.0)
    units = variance.argsort(descending=True, stable=True)[:_MOST_PAIRED_UNITS]
    columns = unit_column[units.numpy()]
    # Two categories of one column exclude each other whatever the model has learned.
    pairs = np.triu(columns[:, None] != columns)
    in_data, in_samples = (
        pd.DataFrame(rows[:, units].numpy()).corr(min_periods=3).to_numpy()[pairs]
        for rows in (data, samples)
    )
    return Paired(in_data, np.nan_to_num(in_samples)).known()


def nearest(queries: Tensor, blocks: Iterable[Tensor], itself: Tensor, weights: Tensor) -> Array:
    """Each query's least Σ weights · difference² from a row of ``blocks`` other than ``itself``.

    A sum over the cells that both rows have is scaled up to all cells. Rows that lack most of a
    query's cells do not count, so the result may be infinite.
    """
    has, queries = (~queries.isnan()) * weights, queries.nan_to_num(0.0)
    weighted, best, start = (
        queries * weights,
        torch.full_like(itself, torch.inf, dtype=has.dtype),
        0,
    )
    squares, is_complete = weighted * queries, bool((has > 0).all())
    for block in blocks:
        seen, block = ~block.isnan(), block.nan_to_num(0.0)
        distance = -2 * (weighted @ block.T)
        if is_complete and seen.all():
            distance += squares.sum(1, keepdim=True) + block.square() @ weights
        else:
            shared = has @ seen.T.to(has)
            distance += squares @ seen.T.to(has) + has @ block.square().T
            distance *= weights.sum() / shared
            distance[2 * shared <= has.sum(1, keepdim=True)] = torch.inf
        distance[itself[:, None] == torch.arange(start, start + len(block))] = torch.inf
        best, start = best.minimum(distance.amin(1)), start + len(block)
    return best.clamp_min(0).double().numpy()
