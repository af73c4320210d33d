"""Columns of labels."""

from typing import Any

import numpy as np

from rbmkit.data import cells
from rbmkit.data.cells import Array, Origin
from rbmkit.data.codecs.base import Codec
from rbmkit.data.columns import CATEGORICAL, Columns
from rbmkit.data.decoding import Decoded, Uniforms, labels_at
from rbmkit.data.labels import UNSEEN, Codebook
from rbmkit.data.survey import Survey


class CategoricalCodec(Codec):
    """A one-hot block for each column, with a unit for each label."""

    kind = CATEGORICAL

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._codebook = Codebook([columns.labels[column] for column in self.positions.tolist()])

    def _sizes(self) -> list[int]:
        return [len(self.columns.labels[column]) for column in self.positions.tolist()]

    @classmethod
    def fit(cls, columns: Columns, survey: Survey) -> None:
        """Nothing is left to learn: the labels were collected to decide each column's kind."""

    def layer(self) -> dict[str, Any]:
        return {"kind": "categorical", "sizes": self.sizes.tolist()}

    def encode(self, chunk: Array, units: Array, origin: Origin) -> Array | None:
        codes = self._codebook.codes(cells.pick(chunk, self.positions))
        self._set_one_hot(codes, units)
        return np.asarray(codes == UNSEEN)

    def decode(
        self, units: Array, decoded: Decoded, *, snap: bool, uniforms: Uniforms | None
    ) -> None:
        for column, start in zip(self.positions.tolist(), self.starts.tolist(), strict=True):
            choices = self.columns.labels[column]
            codes = units[:, start : start + len(choices)].argmax(axis=1)
            decoded.labels[column] = labels_at(choices, codes, np.isnan(units[:, start]))

    def outcomes(self, at: int) -> list[Any]:
        return self.columns.labels[int(self.positions[at])]

    def probabilities(self, at: int, units: Array, chunk: Array) -> Array:
        return units[0, :, self.starts[at] : self.starts[at] + self.sizes[at]]

    def unit_names(self) -> list[str]:
        return [
            f"{self.columns.name(column)}={label}"
            for column in self.positions.tolist()
            for label in self.columns.labels[column]
        ]

    def prior(self) -> tuple[Array, Array]:
        mean = np.repeat(1 / self.sizes, self.sizes)
        return mean, mean * (1 - mean)
