"""Finding the columns that others nearly determine."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from rbmkit.data.binning import has_few_values
from rbmkit.data.cells import Array
from rbmkit.data.relations import EXACT, Relations, straightened

MOST_COLUMNS = 100  # The search takes time in the square of the columns.
_MOST_ROWS, _ROWS_A_PARENT, _MOST_PARENTS = 3_000, 15, 12
_LEAST_DROP = 0.9  # A parent must leave at most this share of the residual variance.
# In nats. Hidden units learn looser relations, and keep each column's own distribution exact.
LEAST_GAIN = 1.0
_LARGEST_PILE = 0.2  # A residual would smear a larger one, unless the relation is exact.
_MOST_ZEROS = 0.03  # So too with zeros, whose share matters even when it is small.
_ROWS_FOR_A_BOUND, _MOST_CROSSINGS, _LEAST_CHANCE_CROSSINGS = 100, 0.005, 0.1
_LEAST_VARIANCE = 1e-10


class _Link(NamedTuple):
    """child ≈ slopes · parents + intercept. ``gain`` is the entropy that it removes, in nats."""

    parents: list[int]
    slopes: Array
    intercept: float
    gain: float


def find_relations(values: Array) -> Relations | None:
    """Relations among the columns of ``values``, each either linear or linear in logarithms."""
    values = values[:: -(-len(values) // _MOST_ROWS)]
    counts = [np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in values.T]
    usable = [
        at
        for at, repeats in enumerate(counts)
        if len(repeats) > 2 and repeats.sum() >= 2 * _ROWS_A_PARENT
    ]
    if not 2 <= len(usable) <= MOST_COLUMNS:
        return None
    # The lumpiest columns come first and so stay as they are, since only bins keep lumps.
    order = np.array(sorted(usable, key=lambda at: -np.square(counts[at] / counts[at].sum()).sum()))
    values, counts = values[:, order], [counts[at] for at in order]
    smallest = np.nanmin(np.where(values > 0, values, np.inf), axis=0)
    bends = np.zeros(len(order)), np.where(np.nanmin(values, axis=0) >= 0, smallest / 4, 0)
    plain, bent = (_links(values, bend, counts) for bend in bends)

    # A column has one scale, so relations that share a column choose together.
    touches = np.zeros((len(order), len(order)), bool)
    advantage = np.zeros(len(order))
    for sign, links in ((-1, plain), (1, bent)):
        for child, link in links.items():
            touches[child, link.parents] = True
            advantage[child] += sign * link.gain
    group = connected_components(touches, directed=False)[1]
    is_bent = (np.bincount(group, advantage) > 0)[group]
    links = {child: link for child, link in plain.items() if not is_bent[child]}
    links |= {child: link for child, link in bent.items() if is_bent[child]}
    return _assembled(values, order, bends[1] * is_bent, links) if links else None


def _standardised(values: Array, bend: Array) -> tuple[Array, Array, Array]:
    """Straightened columns on a scale that outliers do not set; and their centres and scales."""
    straight = straightened(values, bend)
    low, high = np.nanquantile(straight, [0.02, 0.98], axis=0)
    centre, scale = (low + high) / 2, np.where(high > low, (high - low) / 4, 1)
    return (straight - centre) / scale, centre, scale


def _links(values: Array, bend: Array, counts: list[Array]) -> dict[int, _Link]:
    t, centre, scale = _standardised(values, bend)
    t[np.abs(t) > 5] = np.nan
    is_piled = np.array([repeats.max() > _LARGEST_PILE * repeats.sum() for repeats in counts])
    has_zeros = (values == 0).sum(0) > _MOST_ZEROS * (~np.isnan(values)).sum(0)
    needs_own_bins = is_piled | has_zeros | [has_few_values(repeats) for repeats in counts]
    links = {}
    for child in range(1, t.shape[1]):
        link = _link(t, child, np.arange(child))
        if link is not None and np.isfinite(link.gain):
            if needs_own_bins[child]:
                continue
            if is_piled[link.parents].any():
                link = _link(t, child, np.flatnonzero(~is_piled[:child]))
        if link is None and not needs_own_bins[child]:
            bounds = (
                _bound(values, t, centre, scale, child, parent)
                for parent in np.flatnonzero(~is_piled[:child]).tolist()
            )
            link = max(filter(None, bounds), key=lambda found: found.gain, default=None)
        if link is not None:
            links[child] = link._replace(gain=min(link.gain, -np.log(EXACT)))
    return links


def _link(t: Array, child: int, candidates: Array) -> _Link | None:
    """The child's relation to some candidates, if it is tight. An exact one has infinite gain."""
    parents: list[int] = []
    while len(parents) < _MOST_PARENTS and len(others := np.setdiff1d(candidates, parents)):
        left = _variance_left(t, child, parents, others)
        if left.min() > _LEAST_DROP:
            break
        parents.append(int(others[left.argmin()]))
    for parent in parents.copy():  # Later parents can make an earlier one needless.
        rest = [other for other in parents if other != parent]
        if _variance_left(t, child, rest, np.array([parent]))[0] > _LEAST_DROP:
            parents = rest
    if not parents:
        return None
    rows = t[~np.isnan(t[:, [child, *parents]]).any(1)]
    design, target = np.c_[rows[:, parents], np.ones(len(rows))], rows[:, child]
    is_kept = np.ones(len(rows), bool)
    for _ in range(4):  # Rows that break the relation must not tilt it.
        solution = np.linalg.lstsq(design[is_kept], target[is_kept])[0]
        residual = target - design @ solution
        is_kept = np.abs(residual) <= max(3 * np.quantile(np.abs(residual), 0.8), EXACT)
    is_exact = np.mean(np.abs(residual) < EXACT) > 0.95
    gain = np.inf if is_exact else _entropy(target) - _entropy(residual)
    return _Link(parents, solution[:-1], solution[-1], gain) if gain > LEAST_GAIN else None


def _bound(
    values: Array, t: Array, centre: Array, scale: Array, child: int, parent: int
) -> _Link | None:
    """The child as its difference from a parent that it comes close to and never crosses.

    Hidden units cannot draw so sharp a line, but the bins of a difference end at it.
    """
    is_seen = ~np.isnan(t[:, child] + t[:, parent])
    cells, other = values[is_seen, child], values[is_seen, parent]
    signs = np.sign(cells - other)
    if (
        len(cells) < _ROWS_FOR_A_BOUND
        or min((signs > 0).mean(), (signs < 0).mean()) > _MOST_CROSSINGS
    ):
        return None
    by_chance = np.searchsorted(np.sort(other), cells).mean() / len(cells)
    if min(by_chance, 1 - by_chance) < _LEAST_CHANCE_CROSSINGS:
        return None
    slope, intercept = scale[parent] / scale[child], (centre[parent] - centre[child]) / scale[child]
    gain = _entropy(t[is_seen, child]) - _entropy(t[is_seen, child] - slope * t[is_seen, parent])
    return _Link([parent], np.array([slope]), intercept, gain) if gain > 0 else None


def _variance_left(t: Array, child: int, parents: list[int], others: Array) -> Array:
    """The share of the residual variance that each further parent leaves, on the rows it has."""
    rows = t[~np.isnan(t[:, [child, *parents]]).any(1)]
    base = np.c_[np.ones(len(rows)), rows[:, parents], rows[:, child]]
    is_seen, extra = ~np.isnan(rows[:, others]), np.nan_to_num(rows[:, others])
    k = base.shape[1]
    products = (base[:, :, None] * base[:, None, :]).reshape(len(rows), k * k)
    gram = (is_seen.T.astype(float) @ products).reshape(-1, k, k)
    cross = extra.T @ base
    inverse = np.linalg.pinv(gram[:, :-1, :-1], hermitian=True)

    def partial(total: Array, left: Array, right: Array) -> Array:
        return np.asarray(total - np.einsum("ci,cij,cj->c", left, inverse, right))

    target, overlap, n_rows = gram[:, -1, :-1], cross[:, :-1], is_seen.sum(0)
    before = partial(gram[:, -1, -1], target, target)
    spread, shared = (
        partial(np.square(extra).sum(0), overlap, overlap),
        partial(cross[:, -1], overlap, target),
    )
    is_open = (n_rows >= _ROWS_A_PARENT * k) & (np.minimum(before, spread) > 1e-11 * n_rows)
    explained = shared**2 / np.where(is_open, before * spread, np.inf)
    # What the best of many useless parents would explain by chance does not count.
    return np.asarray(1 - explained + 4 / np.maximum(n_rows, 1))


def _entropy(values: Array) -> float:
    """Differential entropy, from the spacing of quantiles."""
    widths = np.diff(np.quantile(values, np.linspace(0.01, 0.99, 17)))
    return float(np.log(np.maximum(widths, 1e-2 * widths.mean() + EXACT)).mean())


def _assembled(values: Array, order: Array, bend: Array, links: dict[int, _Link]) -> Relations:
    t, centre, scale = _standardised(values, bend)
    slopes, moved = np.zeros((len(order), len(order))), np.zeros(len(order))
    for child, link in sorted(links.items()):
        slopes[child, link.parents] = link.slopes
        moved[child] = link.intercept + slopes[child] @ moved  # The centre takes the intercept.
    at = np.flatnonzero(slopes.any(0) | slopes.any(1))
    slopes, t = slopes[np.ix_(at, at)], (t - moved)[:, at]
    terms = t - np.nan_to_num(t) @ slopes.T
    terms[np.isnan(t) @ (slopes != 0).T] = np.nan
    terms = terms.clip(*np.nanquantile(terms, [0.01, 0.99], axis=0))
    mean, variance = np.nanmean(terms, axis=0), np.nanvar(terms, axis=0) + _LEAST_VARIANCE
    centre = centre + moved * scale
    return Relations(order[at], bend[at], centre[at], scale[at], slopes, mean, variance)
