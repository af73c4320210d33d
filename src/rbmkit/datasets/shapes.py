"""Random rectangles, convex sets and non-convex sets on a 28 × 28 grid."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SIDE = 28
_CANDIDATES = 4096
_MAX_ROUNDS = 10_000
_CHORDS = 200
_LINE = np.arange(SIDE)

Labelled = tuple[NDArray[Any], NDArray[Any]]


def rectangles(n_rows: int, generator: Generator, *, filled: bool) -> Labelled:
    """Boolean outlines or, larger, solid rectangles. The label is 1 if taller than wide."""
    height, width = (sides.ravel() for sides in np.mgrid[4 : SIDE + 1, 4 : SIDE + 1])
    allowed = abs(height - width) >= (5 if filled else 3)
    if filled:
        share = height * width / SIDE**2
        allowed &= (np.minimum(height, width) >= 10) & (share >= 0.25) & (share <= 0.75)
    picks = generator.choice(np.flatnonzero(allowed), n_rows)
    sides = np.stack([height[picks], width[picks]])[..., None]
    starts = generator.integers(SIDE - sides + 1)

    def box(margin: int) -> NDArray[Any]:
        rows, columns = (starts + margin <= _LINE) & (starts + sides - margin > _LINE)
        return np.asarray(rows[:, :, None] & columns[:, None, :])

    return box(0) if filled else box(0) & ~box(1), height[picks] > width[picks]


def convex_sets(n_rows: int, generator: Generator) -> Labelled:
    """Boolean images. The label is 1 for a convex set, and 0 for a union that is not convex."""
    labels = generator.permutation(n_rows) % 2 == 0
    images = np.empty((n_rows, SIDE, SIDE), bool)
    images[labels] = _gather(int(labels.sum()), lambda: _polygons(generator, 0.195, 19))
    images[~labels] = _gather(int((~labels).sum()), lambda: _unions(generator))
    return images, labels


def _gather(n_rows: int, draw: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Call ``draw`` until it has given ``n_rows`` images."""
    images, filled = np.empty((n_rows, SIDE, SIDE), bool), 0
    for _ in range(_MAX_ROUNDS):
        batch = draw()[: n_rows - filled]
        images[filled : filled + len(batch)] = batch
        filled += len(batch)
        if filled == n_rows:
            return images
    raise ValueError(f"Could not draw {n_rows} shapes. Ask for fewer.")


def _polygons(generator: Generator, stop_chance: float, min_pixels: int) -> NDArray[Any]:
    """Intersections of a geometric number of half-planes, without those that are too small."""
    n_cuts = generator.geometric(stop_chance, _CANDIDATES)
    # A convex set meets each row of pixels in one run, so track only the runs' ends.
    first, last = np.zeros((_CANDIDATES, SIDE)), np.full((_CANDIDATES, SIDE), SIDE - 1.0)
    # Every cut keeps the side with the set's anchor, or few sets would survive many cuts.
    anchor_x, anchor_y = generator.uniform(0, SIDE - 1, (2, _CANDIDATES, 1))
    alive = np.ones(_CANDIDATES, bool)
    for cut in range(n_cuts.max()):
        at = np.flatnonzero(alive & (n_cuts > cut))
        x, y = generator.uniform(0, SIDE - 1, (2, len(at), 1))
        slope = np.tan(generator.uniform(0, np.pi, (len(at), 1)))
        crossing = x + slope * (_LINE - y)
        keeps_right = anchor_x[at] > x + slope * (anchor_y[at] - y)
        first[at] = np.maximum(first[at], np.where(keeps_right, np.ceil(crossing), 0))
        last[at] = np.minimum(last[at], np.where(keeps_right, SIDE, np.floor(crossing)))
        alive[at] = (last[at] - first[at] + 1).clip(min=0).sum(axis=1) >= min_pixels
    return np.asarray((first[alive, :, None] <= _LINE) & (last[alive, :, None] >= _LINE))


def _unions(generator: Generator) -> NDArray[Any]:
    """Unions of two to four convex sets, without those that pass for convex."""
    parts = _polygons(generator, 0.07, 10)
    ends = np.cumsum(generator.integers(2, 5, len(parts)))
    ends = ends[ends <= len(parts)]
    unions = np.logical_or.reduceat(parts[: ends[-1]], np.r_[0, ends[:-1]])
    # Look for two pixels in the set whose midpoint is outside it, however it is rounded.
    _, rows, columns = np.nonzero(unions)
    sizes = unions.sum(axis=(1, 2))[:, None]
    offsets = (generator.random((2, len(unions), _CHORDS)) * sizes).astype(np.intp)
    pairs = sizes.cumsum(axis=0) - sizes + offsets
    row_sum, column_sum = rows[pairs].sum(axis=0), columns[pairs].sum(axis=0)
    image, inside = np.arange(len(unions))[:, None], np.zeros(row_sum.shape, bool)
    for down, right in np.ndindex(2, 2):
        inside |= unions[image, (row_sum + down) // 2, (column_sum + right) // 2]
    return np.asarray(unions[~inside.all(axis=1)])
