"""Columns of 0 and 1, of grey levels, or of any two values."""

import warnings
from typing import Any

import numpy as np

from rbmkit.data import cells
from rbmkit.data.cells import Array, Origin
from rbmkit.data.codecs.base import Codec
from rbmkit.data.columns import BERNOULLI, Columns
from rbmkit.data.decoding import Decoded, Uniforms, labels_at
from rbmkit.data.labels import UNSEEN, Codebook, collect_labels
from rbmkit.data.survey import Survey
from rbmkit.exceptions import DataWarning

# New rows overshoot a min-max scaler here and there. A row that overshoots by more than this on
# average was never scaled.
_MOST_MEAN_OVERSHOOT = 0.5


class BernoulliCodec(Codec):
    """One unit a column: the cell itself, or whether it is the second of two labels."""

    kind = BERNOULLI

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._is_labelled = np.isin(self.positions, list(columns.labels))
        self._labelled = self.positions[self._is_labelled]
        self._plain = self.positions[~self._is_labelled]
        self._codebook = Codebook([columns.labels[column] for column in self._labelled.tolist()])

    @classmethod
    def fit(cls, columns: Columns, survey: Survey) -> None:
        is_rounded = np.maximum(-survey.ranges.low, survey.ranges.high) > cells.MAX_EXACT_INTEGER
        exact = collect_labels(
            survey.table, np.flatnonzero(is_rounded & (columns.kind == cls.kind))
        )
        columns.labels |= {column: labels for column, labels in exact.items() if len(labels) == 2}
        for column, labels in columns.labels.items():
            if columns.is_number_pair(column):
                low, high = np.array(labels, np.float64)
                columns.shift[column], columns.scale[column] = low, (high - low) or 1.0

    def encode(self, chunk: Array, units: Array, origin: Origin) -> Array | None:
        if len(self._plain):
            values = cells.as_numbers(chunk, self._plain, origin)
            is_valid = cells.is_in_unit_range(values)
            units[:, ~self._is_labelled] = values if is_valid else self._clipped(values, origin)
        if not len(self._labelled):
            return None
        codes = self._codebook.codes(cells.pick(chunk, self._labelled))
        units[:, self._is_labelled] = np.where(codes < 0, np.nan, codes)
        unseen = np.zeros(units.shape, bool)
        unseen[:, self._is_labelled] = codes == UNSEEN
        return unseen

    def _clipped(self, values: Array, origin: Origin) -> Array:
        clipped: Array = values.clip(0, 1)
        overshoot = np.nan_to_num(np.abs(values - clipped))
        is_outside = overshoot > cells.ROUNDING
        if not is_outside.any():
            return clipped
        is_grey = self.columns.is_grey[self._plain]
        is_unscaled = overshoot.mean(1, keepdims=True) > _MOST_MEAN_OVERSHOOT
        is_refused = is_outside & (is_unscaled | ~is_grey)
        if is_refused.any():
            row, at = cells.first(is_refused)
            raise ValueError(
                f"X has {values[row, at]} at {origin.place(row, self._plain[at])}, but the "
                "model reads that column as 0/1 or grey levels in [0, 1]. Scale X like the "
                'training data, or fit with visible="gaussian".'
            )
        warnings.warn(
            "Some grey levels lie outside [0, 1], as a scaler's do on new rows, and were clipped.",
            DataWarning,
            stacklevel=2,
        )
        return clipped

    def decode(
        self, units: Array, decoded: Decoded, *, snap: bool, uniforms: Uniforms | None
    ) -> None:
        columns, at = self.columns, self.positions
        numbers = units * columns.scale[at] + columns.shift[at]
        if snap:
            np.rint(numbers, out=numbers, where=~columns.is_grey[at])
        decoded.set_numbers(at, numbers)
        for unit in np.flatnonzero(self._is_labelled).tolist():
            column, on = int(at[unit]), units[:, unit]
            if snap or not columns.is_number_pair(column) or column in columns.categories:
                codes = (on > 0.5).astype(np.intp)
                decoded.labels[column] = labels_at(columns.labels[column], codes, np.isnan(on))

    def outcomes(self, at: int) -> list[Any]:
        column = int(self.positions[at])
        is_boolean = self.columns.dtypes[column].startswith("bool")
        return self.columns.labels.get(column, [False, True] if is_boolean else [0, 1])

    def probabilities(self, at: int, units: Array, chunk: Array) -> Array:
        return np.stack([1 - units[0, :, at], units[0, :, at]], axis=1)

    def unit_names(self) -> list[str]:
        columns = self.columns
        return [
            f"{columns.name(column)}={columns.labels[column][1]}"
            if column in columns.labels and not columns.is_number_pair(column)
            else columns.name(column)
            for column in self.positions.tolist()
        ]
