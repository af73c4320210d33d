"""Choosing one column's bins.

A pile is a value so common that it gets a bin to itself. A heap is a repeated value inside a wider
bin, which keeps its share of that bin. A hole is a stretch with no values, which bins leave out.
"""

import itertools
from typing import NamedTuple

import numpy as np

from rbmkit.data.cells import Array
from rbmkit.data.survey import FULL_PRECISION

MOST_BINS = 32
_FEWEST_ROWS_A_BIN = 8
# The share of values seen once estimates the chance that the next is new (Good and Turing).
_MOST_SINGLETONS = 0.1
_FEWEST_REPEATS = 4  # A value that fewer rows share is someone's own, and is not kept.
_MOST_HEAPS = 256
_MOST_SPLITS, _MOST_HIDDEN_VARIANCE = 6, 0.01
_WILD_SHARE, _WILD_DISTANCE = 0.005, 5.0


class ColumnBins(NamedTuple):
    """One column's part of ``Bins``, which describes the fields."""

    step: float
    low: Array
    high: Array
    share: Array
    spread_mean: Array
    heap_bin: Array
    heap_value: Array
    heap_share: Array


def tame_range(values: Array) -> tuple[float, float]:
    """The range of sorted values without the few that lie several such ranges beyond it."""
    n_wild = max(1, int(_WILD_SHARE * len(values)))
    if len(values) < 10 or values[n_wild] == values[-1 - n_wild]:
        return values[0], values[-1]
    first, last = n_wild, len(values) - 1 - n_wild
    while last + 1 < len(values) and _is_near(values, first, last, last + 1):
        last += 1
    while first > 0 and _is_near(values, first, last, first - 1):
        first -= 1
    return values[first], values[last]


def _is_near(values: Array, first: int, last: int, other: int) -> bool:
    distance = max(values[other] - values[last], values[first] - values[other])
    return bool(distance <= _WILD_DISTANCE * (values[last] - values[first]))


def has_few_values(counts: Array) -> bool:
    """Whether a column with these counts of its distinct values has shown about all that it has."""
    is_complete = (counts == 1).sum() <= _MOST_SINGLETONS * counts.sum()
    return len(counts) <= 2 or bool(len(counts) <= MOST_BINS and is_complete)


def bins_of(
    values: Array, weights: Array, decimals: int, *, is_residual: bool = False
) -> ColumnBins:
    """Bins for a column's observed values. A residual repeats only by chance, unless it is 0."""
    if not len(values):
        values, weights = np.zeros(1), np.ones(1)
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    mass, none = np.bincount(inverse, weights) / weights.sum(), np.zeros(0)
    step = _step(distinct, decimals)
    if len(distinct) == 1 or (has_few_values(counts) and not is_residual):
        return ColumnBins(step, distinct, distinct, mass, distinct, none.astype(int), none, none)

    repeats = (counts >= _FEWEST_REPEATS) & ((distinct == 0) | (not is_residual))
    starts = _starts(distinct, mass, repeats, len(values))
    owner = _owners(starts, len(distinct))
    low, high = _ends(distinct, starts, step)
    share = np.bincount(owner, mass)
    is_heap = repeats & (low < high)[owner]
    is_heap[np.argsort(-counts * is_heap, kind="stable")[_MOST_HEAPS:]] = False
    # Half a row in the middle of each bin leaves room for values between the heaps.
    prior, spread = 0.5 / len(values), mass * ~is_heap
    above = (distinct - low[owner]) * spread
    offset = (np.bincount(owner, above) + prior * (high - low) / 2) / (
        np.bincount(owner, spread) + prior
    )
    heap_share = (mass / (share + prior)[owner])[is_heap]
    return ColumnBins(
        step, low, high, share, low + offset, owner[is_heap], distinct[is_heap], heap_share
    )


def _owners(starts: Array, n_values: int) -> Array:
    """The bin of each distinct value."""
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=n_values))


def _step(distinct: Array, decimals: int) -> float:
    """The spacing of the grid that the values lie on, or 0 if there is none."""
    if decimals == FULL_PRECISION or np.abs(distinct).max() * 10.0**decimals > 2**53:
        return 0.0
    multiples = np.rint((distinct - distinct[0]) * 10.0**decimals).astype(np.int64)
    # A few values have a common divisor by chance.
    return float(np.gcd.reduce(multiples) if len(distinct) >= 10 else 1) / 10.0**decimals


def _starts(distinct: Array, mass: Array, repeats: Array, n_rows: int) -> Array:
    """Where each bin starts among the distinct values."""
    n_bins = int(np.clip(n_rows // _FEWEST_ROWS_A_BIN, 2, MOST_BINS))
    even = np.arange(1, n_bins) / n_bins
    # Narrower shares in the tails, where equal ones would span most of the range.
    quantiles = 0.3 * even + 0.7 * np.sin(np.pi / 2 * even) ** 2
    piles = np.flatnonzero(repeats & (mass >= 1 / n_bins))
    cuts = np.searchsorted(mass.cumsum() - mass / 2, quantiles)
    starts = np.unique([0, *cuts, *piles, *piles + 1, len(distinct)])
    holes = []
    for start, stop in itertools.pairwise(starts):
        gaps = np.diff(distinct[start:stop])
        if len(gaps) >= 3 and gaps.max() > 0.7 * gaps.sum() and start > 0 and stop < len(distinct):
            holes.append(start + 1 + gaps.argmax())
    starts = np.unique([*starts[:-1], *holes])
    return _without_lone_values(
        _with_tails_split(starts, distinct, mass, n_rows), repeats, distinct
    )


def _with_tails_split(starts: Array, distinct: Array, mass: Array, n_rows: int) -> Array:
    """Halve, at its mean, each bin that hides much of the column's variance."""
    scaled = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    variance = mass @ (scaled - mass @ scaled) ** 2
    for _ in range(_MOST_SPLITS):
        owner = _owners(starts, len(distinct))
        share = np.bincount(owner, mass)
        mean = np.bincount(owner, mass * scaled) / share
        hidden = np.bincount(owner, mass * (scaled - mean[owner]) ** 2)
        n_above = n_rows * np.bincount(owner, mass * (scaled > mean[owner]))
        can_split = np.minimum(n_above, n_rows * share - n_above) >= 2
        worst = (hidden * can_split).argmax()
        if not can_split[worst] or hidden[worst] < _MOST_HIDDEN_VARIANCE * variance:
            break
        starts = np.union1d(starts, [np.searchsorted(scaled, mean[worst], "right")])
    return starts


def _without_lone_values(starts: Array, repeats: Array, distinct: Array) -> Array:
    """Join a bin of one rare value to its nearer neighbour, unless that is a pile."""
    edges = [*starts.tolist(), len(distinct)]
    for start in starts.tolist():
        if repeats[start] or start not in edges or start + 1 not in edges:
            continue
        inner = [
            edge
            for edge, other in ((start, start - 1), (start + 1, start + 1))
            if 0 < edge < len(distinct) and not (repeats[other] and {other, other + 1} <= {*edges})
        ]
        if inner:
            edges.remove(min(inner, key=lambda edge: distinct[edge] - distinct[edge - 1]))
    return np.array(edges[:-1])


def _ends(distinct: Array, starts: Array, step: float) -> tuple[Array, Array]:
    """Neighbours meet between their outermost values, unless a hole parts them."""
    stops = np.append(starts[1:], len(distinct))
    low, high = distinct[starts], distinct[stops - 1]
    reach = np.where(low < high, 5 * (high - low) / np.maximum(stops - starts - 1, 1), 0)
    clearance = low[1:] - high[:-1] - step
    down = np.minimum(reach[1:], np.maximum(clearance / 2, clearance - reach[:-1]))
    down = np.floor(down / step + 1e-6) * step if step else down
    up = np.minimum(reach[:-1], clearance - down)
    up = np.floor(up / step + 1e-6) * step if step else up
    return low - np.append(0, down.clip(0)), high + np.append(up.clip(0), 0)
