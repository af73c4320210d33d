"""Means and correlations of samples and of data, on rows with NaN where a cell is missing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmkit.data.cells import Array

_MOST_PAIRED_UNITS, _MOST_LABELS = 200, 30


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


def means(data: Tensor, samples: Tensor, real: slice | Array) -> Paired:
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


def as_units(rows: Array, labels: dict[int, list[Any]]) -> tuple[Tensor, Array]:
    """Rows with an indicator for each of a column's commonest labels, and each unit's column."""
    sizes = np.ones(rows.shape[1], int)
    for at, choices in labels.items():
        sizes[at] = min(len(choices), _MOST_LABELS) if len(choices) > 2 else 1
    column = np.repeat(np.arange(len(sizes)), sizes)
    code = np.arange(len(column)) - (sizes.cumsum() - sizes)[column]
    units = rows.astype(np.float32)[:, column]
    is_indicator = (sizes[column] > 1) & ~np.isnan(units)
    return torch.from_numpy(np.where(is_indicator, units == code, units)), column
