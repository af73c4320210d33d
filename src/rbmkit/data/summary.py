"""Statistics of columns, gathered chunk by chunk. Sparse chunks are never made dense."""

from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.data.cells import Array


class Ranges:
    """Each column's least and greatest value (NaN if it has none), and what lies between."""

    def __init__(self, n_columns: int) -> None:
        self.low = np.full(n_columns, np.nan)
        self.high = np.full(n_columns, np.nan)
        self.has_third_value = np.zeros(n_columns, bool)
        self.has_fraction = np.zeros(n_columns, bool)

    def add(self, chunk: Any, columns: Array) -> None:
        low, high, third, fraction = (_sparse_range if sparse.issparse(chunk) else _range)(chunk)
        ends = np.stack([self.low[columns], self.high[columns], low, high])
        self.low[columns], self.high[columns], ends_differ, _ = _range(ends)
        self.has_third_value[columns] |= third | ends_differ
        self.has_fraction[columns] |= fraction


def _range(chunk: Array) -> tuple[Array, Array, Array, Array]:
    low, high = np.fmin.reduce(chunk), np.fmax.reduce(chunk)
    third = np.logical_or.reduce((chunk > low) & (chunk < high))
    if chunk.dtype.kind != "f":
        return low, high, third, np.zeros_like(third)
    return low, high, third, np.logical_or.reduce(np.floor(chunk) < chunk)


def _sparse_range(chunk: Any) -> tuple[Array, Array, Array, Array]:
    n_rows, n_columns = chunk.shape
    values, columns = chunk.data.astype(np.float64), chunk.indices.astype(np.intp)
    has_zero = np.bincount(columns, minlength=n_columns) < n_rows
    low = np.where(has_zero, 0.0, np.nan)
    high = low.copy()
    np.fmin.at(low, columns, values)
    np.fmax.at(high, columns, values)
    third, fraction = has_zero & (low < 0) & (high > 0), np.zeros(n_columns, bool)
    third[columns[(values > low[columns]) & (values < high[columns])]] = True
    fraction[columns[np.floor(values) < values]] = True
    return low, high, third, fraction


class Moments:
    """Each column's weighted mean and variance, leaving out NaN; both 0 where ``weight`` is."""

    def __init__(self, n_columns: int) -> None:
        self.weight = np.zeros(n_columns)
        self.mean = np.zeros(n_columns)
        self._squares = np.zeros(n_columns)

    @property
    def variance(self) -> Array:
        return _ratio(self._squares, self.weight)

    def add(self, chunk: Any, weights: Array | None) -> None:
        if weights is None and not sparse.issparse(chunk) and _are_bits(chunk):
            n_rows, n_ones = len(chunk), chunk.sum(0, np.float64)  # One pass is enough.
            squares = n_ones * (n_rows - n_ones) / n_rows
            self._pool(np.full_like(n_ones, n_rows), n_ones / n_rows, squares)
            return
        weights = np.ones(chunk.shape[0]) if weights is None else weights
        measure = _sparse_moments if sparse.issparse(chunk) else _moments
        self._pool(*measure(chunk, weights))

    def add_scaled(self, other: "Moments", columns: Array, shift: Array, scale: Array) -> None:
        """Add the rows of ``other`` as (x[columns] - shift) / scale."""
        mean = (other.mean[columns] - shift) / scale
        self._pool(other.weight[columns], mean, other._squares[columns] / scale**2)

    def _pool(self, weight: Array, mean: Array, squares: Array) -> None:
        # Pooling deviations, not raw squares, keeps a small spread beside a large offset.
        share, step = _ratio(weight, self.weight + weight), mean - self.mean
        self._squares += squares + (step * self.weight) * (step * share)
        self.mean += step * share
        self.weight += weight


def _ratio(total: Array, weight: Array) -> Array:
    return np.asarray(total / np.where(weight > 0, weight, 1.0))


def _are_bits(chunk: Array) -> bool:
    """Whether every cell is 0 or 1. The first row is tried alone, as it rules most chunks out."""
    return chunk.size > 0 and all(((part == 0) | (part == 1)).all() for part in (chunk[:1], chunk))


def _moments(chunk: Array, weights: Array) -> tuple[Array, Array, Array]:
    gaps = np.isnan(chunk)
    has_gaps = gaps.any()
    weight = weights @ ~gaps if has_gaps else np.full(chunk.shape[1], weights.sum())
    deviations = chunk.astype(np.float64)
    mean = np.zeros(chunk.shape[1])
    for _ in range(2):  # The second round removes the rounding error of the first.
        if has_gaps:
            deviations[gaps] = 0
        step = _ratio(weights @ deviations, weight)
        mean += step
        deviations -= step
    if has_gaps:
        deviations[gaps] = 0
    return weight, mean, weights @ np.square(deviations, out=deviations)


def _sparse_moments(chunk: Any, weights: Array) -> tuple[Array, Array, Array]:
    n_rows, n_columns = chunk.shape
    columns, gaps = chunk.indices.astype(np.intp), np.isnan(chunk.data)
    values = np.where(gaps, 0.0, chunk.data.astype(np.float64))
    shares = np.repeat(weights, np.diff(chunk.indptr))
    zeros = np.maximum(weights.sum() - np.bincount(columns, shares, n_columns), 0)
    zeros[np.bincount(columns, minlength=n_columns) == n_rows] = 0
    shares[gaps] = 0
    weight = zeros + np.bincount(columns, shares, n_columns)
    mean = _ratio(np.bincount(columns, shares * values, n_columns), weight)
    squares = np.bincount(columns, shares * (values - mean[columns]) ** 2, n_columns)
    return weight, mean, squares + zeros * mean**2
