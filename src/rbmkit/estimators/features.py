"""From rows to hidden units and back."""

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from rbmkit.data.table import as_table
from rbmkit.estimators.arguments import dtype_name
from rbmkit.estimators.fitted import Array, Model
from rbmkit.machine.machine import side_by_side
from rbmkit.machine.signals import Hidden


class Features(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):  # type: ignore[misc]
    def transform(self, X: Any) -> Array:
        """E[h | v], of shape (n_rows, n_components).

        A row with missing entries gets an estimate that depends on that row alone.
        """
        return self._map(X, self._fitted.machine, self._features_despite_gaps)

    def inverse_transform(self, X: Any) -> Any:
        """The mean of the visible units given features (n_rows, n_components), as rows of data."""
        machine, table = self._fitted.machine, as_table(X)
        if table.n_columns != self._n_features_out:
            raise ValueError(
                f"X has {table.n_columns} columns, but inverse_transform takes the "
                f"{self._n_features_out} that transform gives."
            )
        units = np.empty((table.n_rows, machine.visible.size))
        sizes = [group.size for group in machine.groups]
        for span in table.spans():
            block = table.take(span)
            block = np.array(block.toarray() if table.is_sparse else block, np.float64)
            if np.isnan(block).any():
                raise ValueError("X has NaN, but inverse_transform needs every feature.")
            state = self._hidden_from(torch.from_numpy(block).to(machine.visible.bias))
            by_group = map(Hidden, state.value.split(sizes, 1), state.activity.split(sizes, 1))
            units[span] = machine.visible.mean(machine.down(list(by_group))).cpu().numpy()
        return self._decode(units, snap=False, like=X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = [dtype_name(self.dtype)]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._fitted.machine.n_hidden

    def _features_of(self, expected: Hidden) -> Tensor:
        return expected.activity

    def _hidden_from(self, features: Tensor) -> Hidden:
        return Hidden(features, features)

    def _features(self, v: Tensor) -> Tensor:
        machine = self._fitted.machine
        return side_by_side(machine.activities(machine.up(v)))

    def _features_despite_gaps(self, v: Tensor) -> Tensor:
        gappy = v.sum(1).isnan()
        if not gappy.any():
            return self._features(v)
        expected = self._fitted.posterior(v[gappy])
        features = self._features(v.nan_to_num(0.0))
        features[gappy] = self._features_of(Hidden(expected.value, expected.activity)).to(features)
        return features
