"""The bins of many columns, and the fixed distribution within each bin."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rbmkit.data.binning import ColumnBins
from rbmkit.data.cells import Array

# The share of a bin that scores keep for the values beside it that belong to no bin.
OUTSIDE = 1e-3
_RARER = 0.1  # Such a value scores at most this share of the column's least likely bin.
_STEEPEST = 200.0


@dataclass
class Bins:
    """Column j has ``sizes[j]`` bins in rising order, and values on a grid of ``step[j]``, or 0.

    Bin b runs from ``low[b]`` to ``high[b]`` and held ``share[b]`` of its column. Within it a
    value is one of its heaps, the values that many rows share, with probability ``heap_share``.
    Otherwise it is spread over the bin by the exponential density whose mean is ``spread_mean[b]``,
    which has the most entropy of any. Bins are numbered across all the columns.
    """

    sizes: Array
    step: Array
    low: Array
    high: Array
    share: Array
    spread_mean: Array
    heap_bin: Array
    heap_value: Array
    heap_share: Array

    def __post_init__(self) -> None:
        n_bins = len(self.low)
        self.starts: Array = np.cumsum(self.sizes) - self.sizes
        self.owner: Array = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.is_point: Array = self.low == self.high
        self._step = self.step[self.owner]
        self._start = self.low - self._step / 2
        self._width = np.where(self.is_point, 1.0, self.high - self.low + self._step)
        self._slope = _slope_for((self.spread_mean - self._start) / self._width)
        self._spread_share = 1 - np.bincount(self.heap_bin, self.heap_share, n_bins)
        heaped = np.bincount(self.heap_bin, self.heap_share * self.heap_value, n_bins)
        self.mean: Array = self._spread_share * self.spread_mean + heaped

        is_last = np.isin(np.arange(n_bins), self.starts + self.sizes - 1)
        following, is_next_point = np.roll(self.low, -1), np.roll(self.is_point, -1)
        cuts = self.high / 2 + following / 2
        # A range may end on a pile, whose own value must still be the pile's.
        cuts = np.where(is_next_point & (cuts == following), np.nextafter(cuts, -np.inf), cuts)
        self.cuts: Array = np.where(is_last, np.inf, cuts)
        clearance = np.where(is_last, np.inf, following - self.high)
        is_open = clearance > 1.5 * self._step + 1e-9 * self._width * ~self.is_point
        self._outside = OUTSIDE * (is_open | np.roll(is_open, 1) | self.is_point)
        nearest = np.minimum(clearance, np.roll(clearance, 1))
        spacing = np.where(np.isfinite(nearest) & (nearest > 0), nearest, self._step)
        least = np.minimum.reduceat(self.share / self._width, self.starts)[self.owner]
        self._beside = np.minimum(OUTSIDE / 2 / self._width, _RARER * least / self.share)
        self.reach: Array = np.where(
            self.is_point, np.where(spacing > 0, spacing, 1.0), self._width
        )

    @classmethod
    def of(cls, columns: Sequence[ColumnBins]) -> "Bins":
        sizes = np.array([len(column.low) for column in columns], np.int64)
        flat = {
            name: np.concatenate([getattr(column, name) for column in columns])
            for name in ColumnBins._fields[1:]
        }
        n_heaps = [len(column.heap_bin) for column in columns]
        flat["heap_bin"] = flat["heap_bin"] + np.repeat(np.cumsum(sizes) - sizes, n_heaps)
        return cls(sizes, np.array([column.step for column in columns]), **flat)

    def to_state(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Bins":
        return cls(**{field.name: np.array(state[field.name]) for field in fields(cls)})

    def find(self, values: Array) -> Array:
        """Each cell's nearest bin, for values (n_rows, n_columns). A gap gets the first."""
        is_above = np.repeat(values, self.sizes, axis=1) > self.cuts
        return self.starts + np.add.reduceat(is_above, self.starts, axis=1, dtype=np.int64)

    def pick(self, probabilities: Array, uniforms: Array) -> tuple[Array, Array]:
        """The bin at each quantile ``uniforms`` (..., n_columns), and the quantile within it."""
        probabilities = np.nan_to_num(probabilities)
        running = probabilities.cumsum(-1)
        before = (running - probabilities)[..., self.starts]
        is_above = np.repeat(before + uniforms, self.sizes, axis=-1) > running
        offsets = np.add.reduceat(is_above, self.starts, axis=-1, dtype=np.int64)
        bins = self.starts + np.minimum(offsets, self.sizes - 1)
        top, share = (np.take_along_axis(table, bins, -1) for table in (running, probabilities))
        return bins, (1 - (top - before - uniforms) / np.maximum(share, 1e-300)).clip(0, 1 - 1e-12)

    def value(self, bins: Array, uniforms: Array) -> Array:
        """Values from the distribution within each bin, given uniform numbers."""
        share, slope = self._spread_share[bins], self._slope[bins]
        fraction = np.log1p(np.minimum(uniforms / share, 1 - 1e-12) * np.expm1(slope)) / slope
        values: Array = self.on_grid(self._start[bins] + fraction * self._width[bins], bins)
        is_heap = uniforms >= share
        if is_heap.any():
            # The heaps of all bins in one rising list: bin b's lie between b and b + 1.
            total = np.append(0, self.heap_share.cumsum())
            earlier = total[np.searchsorted(self.heap_bin, self.heap_bin)]
            tops = self.heap_bin + self._spread_share[self.heap_bin] + total[1:] - earlier
            last = np.searchsorted(self.heap_bin, bins[is_heap], "right") - 1
            chosen = np.searchsorted(tops, (bins + uniforms)[is_heap])
            values[is_heap] = self.heap_value[np.minimum(chosen, last)]
        return values

    def heaped(self, values: Array, column: int) -> Array:
        """Smoothly spread values of a column, with each heap gathering its share from around it."""
        heaps = np.flatnonzero(self.owner[self.heap_bin] == column)
        if not len(heaps):
            return values
        places = self.heap_value[heaps]
        nearest = heaps[np.searchsorted((places[1:] + places[:-1]) / 2, values)]
        reach = self.heap_share[nearest] * self._width[self.heap_bin[nearest]] / 2
        target = self.heap_value[nearest]
        return np.where(np.abs(values - target) <= reach, target, values)

    def on_grid(self, values: Array, bins: Array) -> Array:
        """The nearest value that each bin holds."""
        low, step = self.low[bins], self._step[bins]
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.where(step > 0, low + np.rint((values - low) / step) * step, values)
        return np.asarray(values.clip(low, self.high[bins]))

    def log_within(self, values: Array, bins: Array) -> Array:
        """log p(value | bin): a probability in a bin of one value, and otherwise a density."""
        is_point, width, slope = self.is_point[bins], self._width[bins], self._slope[bins]
        fraction = ((values - self._start[bins]) / width).clip(0, 1)
        density = self._spread_share[bins] * slope * np.exp(slope * fraction) / np.expm1(slope)
        density = np.where(is_point, 1.0, density / width)
        if len(self.heap_bin):
            heaps = self.heap_bin + 1j * self.heap_value  # These sort by bin, and then by value.
            keys = bins + 1j * np.nan_to_num(values)
            at = np.searchsorted(heaps, keys).clip(max=len(heaps) - 1)
            step, share = self._step[bins], self.heap_share[at]
            heaped = np.where(step > 0, density + share / np.where(step > 0, step, 1), share)
            density = np.where(heaps[at] == keys, heaped, density)
        distance = np.maximum(self.low[bins] - values, values - self.high[bins])
        tail = self.reach[bins]
        slack = np.where(is_point, 0, self._step[bins] / 2) + 1e-6 * tail
        outside = np.log(self._beside[bins]) - 2 * np.log1p(distance.clip(0) / tail)
        inside = np.log(density * (1 - self._outside[bins]))
        return np.asarray(np.where(distance > slack, outside, inside))

    def titles(self) -> list[str]:
        return [
            f"{low:.10g}" if low == high else f"{low:.6g} to {high:.6g}"
            for low, high in zip(self.low.tolist(), self.high.tolist(), strict=True)
        ]


def _slope_for(mean: Array) -> Array:
    """The s for which a density ∝ exp(s·x) on [0, 1] has that mean, by bisection. Never 0."""
    low, high = np.full(len(mean), -_STEEPEST), np.full(len(mean), 1.01 * _STEEPEST)
    for _ in range(24):
        slope = (low + high) / 2
        is_low = -1 / np.expm1(-slope) - 1 / slope < mean
        low, high = np.where(is_low, slope, low), np.where(is_low, high, slope)
    return np.asarray((low + high) / 2)
