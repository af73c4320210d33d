"""One column of two tables as shares in common bins."""

from typing import NamedTuple

import numpy as np

from rbmkit.analysis.aligned import Aligned
from rbmkit.analysis.comparison import number
from rbmkit.data.cells import Array

_MOST_BARS, _N_BINS, _TAIL, _PILE = 8, 28, 0.005, 0.25


class Distribution(NamedTuple):
    """Shares of each of ``labels`` or, if there are none, between ``edges``.

    The end bins also hold the far tails. A pile of zeros, which would flatten the rest, is omitted.
    """

    real: Array
    synthetic: Array
    labels: list[str]
    edges: Array
    omits_zeros: bool = False


def _edges(real: Array, pooled: Array) -> Array:
    low, high = np.quantile(pooled, [_TAIL, 1 - _TAIL], method="nearest")
    if low == high:
        low, high = pooled.min(), pooled.max()
    values = np.unique(real)
    steps = np.diff(values)
    step = steps.min() if len(steps) else 0.0
    if step > 1e-3 * (high - low) > 0 and np.allclose(
        steps / step, np.round(steps / step), atol=0.01
    ):
        # Bins that held unequal numbers of a lattice's points would draw a comb.
        start = values[0] + step * (np.floor((low - values[0]) / step + 0.5) - 0.5)
        width = step * np.ceil((high - start) / step / _N_BINS)
        return np.asarray(start + width * np.arange(np.floor((high - start) / width) + 2))
    margin = max(abs(low), 1) * 1e-3 * (low == high)
    return np.linspace(low - margin, high + margin, _N_BINS + 1)


def distribution(tables: Aligned, at: int) -> Distribution:
    cells = [side[~np.isnan(side)] for side in (tables.real[:, at], tables.synthetic[:, at])]
    pooled, totals = np.concatenate(cells), [max(len(side), 1) for side in cells]
    values = np.unique(pooled)
    if at in tables.labels or len(values) <= _MOST_BARS:
        spelt = (
            [str(label) for label in tables.labels[at]]
            if at in tables.labels
            else list(map(number, values))
        )
        if len(spelt) > _MOST_BARS:
            spelt[_MOST_BARS - 1 :] = [f"{len(spelt) - _MOST_BARS + 1:,} others"]
        spelt = spelt or ["no values"]
        # A label goes by its code, not its rank: reweighting may have left no row that has it.
        places = (
            side.astype(int) if at in tables.labels else values.searchsorted(side) for side in cells
        )
        codes = (side.clip(max=len(spelt) - 1) for side in places)
        real, synthetic = (np.bincount(side, minlength=len(spelt)) for side in codes)
        return Distribution(real / totals[0], synthetic / totals[1], spelt, np.empty(0))
    omits_zeros = bool(np.sum(cells[0] == 0) > _PILE * totals[0])
    if omits_zeros:
        cells, pooled = [side[side != 0] for side in cells], pooled[pooled != 0]
    edges = _edges(cells[0], pooled)
    real, synthetic = (np.histogram(side.clip(edges[0], edges[-1]), edges)[0] for side in cells)
    return Distribution(real / totals[0], synthetic / totals[1], [], edges, omits_zeros)
