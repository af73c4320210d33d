"""Numbers that real rows never pair with a label, such as a minor aged 40.

A rule that few rows break hardly moves an association, but those rows are impossible.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbmkit.analysis.aligned import Aligned
from rbmkit.analysis.columns import FALSE_ALARM, is_outside_too_often
from rbmkit.data.cells import Array

_MOST_COLUMNS, _MOST_ROWS, _MOST_LABELS = 100, 10_000, 20
_LEAST_SHARE = 0.02


class Breach(NamedTuple):
    """In ``share`` of synthetic rows, ``number`` is beyond its real range for the ``label``."""

    number: str
    label: str
    share: float


def _beyond(real: Array, synthetic: Array) -> Array:
    """Which synthetic cells lie outside their real column's range. No gap does."""
    low, high = np.fmin.reduce(real, initial=np.inf), np.fmax.reduce(real, initial=-np.inf)
    return np.asarray((synthetic < low) | (synthetic > high))


def _breaches(tables: Aligned) -> Iterator[Breach]:
    places = tables.most_varied(_MOST_COLUMNS)
    real, synthetic = (rows[:_MOST_ROWS, places] for rows in (tables.real, tables.synthetic))
    values = [np.unique(column[~np.isnan(column)]) for column in real.T]
    sizes, is_text = np.array([*map(len, values)]), np.isin(places, list(tables.labels))
    numbers = np.flatnonzero(~is_text & (sizes > 2))
    labels = np.flatnonzero((sizes == 2) | (is_text & (sizes <= _MOST_LABELS)))
    first, second = real[:, numbers], synthetic[:, numbers]
    # What is beyond the whole column's range is that column's fault.
    second = np.where(_beyond(first, second), np.nan, second)
    for label in labels.tolist() if len(numbers) else ():
        counts, by_chance, n, m = np.zeros((4, len(numbers)))
        for value in values[label]:
            rows = first[real[:, label] == value], second[synthetic[:, label] == value]
            n_real, n_synthetic = ((~np.isnan(cells)).sum(0) for cells in rows)
            counts += _beyond(*rows).sum(0)
            # A new value is the least or the greatest of n + 1 with probability 2 / (n + 1).
            by_chance += 2 * n_synthetic / (n_real + 1)
            n, m = n + n_real, m + n_synthetic
        alpha = FALSE_ALARM / (len(numbers) * len(labels))
        for at in np.flatnonzero((counts > _LEAST_SHARE * m) & (n > 0)).tolist():
            n_alone = math.ceil(n[at] * by_chance[at] / m[at])
            if is_outside_too_often(int(counts[at]), n_alone, int(n[at]), int(m[at]), alpha):
                names = tables.names[places[numbers[at]]], tables.names[places[label]]
                yield Breach(*names, float(counts[at] / m[at]))


def breaches(tables: Aligned) -> list[Breach]:
    """The pairs of a number and a label where that happens beyond chance, worst first."""
    return sorted(_breaches(tables), key=lambda breach: -breach.share)
