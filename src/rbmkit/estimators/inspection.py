"""Fitted attributes, in the order and the units of the user's columns."""

from typing import Any

import numpy as np
from torch import Tensor

from rbmkit.estimators.arguments import whole
from rbmkit.estimators.fitted import Array, Model


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy().copy()


def _setting(name: str) -> Any:
    def value(self: Model) -> Any:
        return getattr(self._fitted.learner.settings, name)

    return property(value, doc=f'The ``{name}`` in use, with "auto" resolved.')


class Inspection(Model):
    learning_rate_ = _setting("learning_rate")
    weight_decay_ = _setting("weight_decay")
    gibbs_steps_ = _setting("gibbs_steps")
    sparsity_ = _setting("sparsity")

    @property
    def n_iter_(self) -> int:
        """The epochs that were run."""
        return self._fitted.progress.epoch

    @property
    def history_(self) -> list[dict[str, float]]:
        """A dict for each epoch: ``pandas.DataFrame(model.history_)`` makes it a table.

        Each has ``epoch``, ``updates``, ``learning_rate``, ``activity`` and
        ``reconstruction_error`` (standardised). With validation rows, about twenty also have a
        rough ``log_likelihood`` and ``validation_log_likelihood``, in nats.
        """
        return [dict(entry) for entry in self._fitted.progress.history]

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        return self._fitted.encoding.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns, if ``fit`` had a data frame."""
        names = self._fitted.encoding.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("The model was not fitted on columns with names.")
        return np.array(names, object)

    @property
    def visible_(self) -> list[str]:
        """Each column's kind: ``"bernoulli"``, ``"gaussian"`` or ``"categorical"``."""
        return list(self._fitted.encoding.kinds)

    @property
    def visible_names_(self) -> Array:
        """A name for each column of ``components_``. A category reads like ``"island=Dream"``."""
        return self._in_column_order(np.array(self._fitted.encoding.unit_names, object))

    @property
    def components_(self) -> Array:
        """W' of shape (n_components, n_visible), where each category counts as one visible unit.

        For numeric columns, ``X @ components_.T + intercept_hidden_`` are an RBM's hidden logits.
        """
        weights = as_array(self._fitted.machine.groups[-1].weights).T
        return self._in_column_order(weights / self._fitted.encoding.scale)

    @property
    def intercept_hidden_(self) -> Array:
        """The hidden biases b, of shape (n_components,)."""
        encoding, groups = self._fitted.encoding, self._fitted.machine.groups
        bias = np.concatenate([as_array(group.units.bias) for group in groups])
        if not groups[0].units.is_binary:  # Spike-and-slab units see centred data.
            return bias
        centred: Array = bias - (encoding.shift / encoding.scale) @ as_array(groups[0].weights)
        return centred

    @property
    def intercept_visible_(self) -> Array:
        """The visible biases a, of shape (n_visible,).

        A Gaussian column has the energy x² / (2 ``variance_``) - a x.
        """
        encoding = self._fitted.encoding
        bias = as_array(self._fitted.machine.visible.bias)
        centre = self._precision() * encoding.shift / encoding.scale
        return self._in_column_order((bias + centre) / encoding.scale)

    @property
    def variance_(self) -> Array:
        """The variances 1/Λ of Gaussian units, of shape (n_visible,), with NaN for the others."""
        precision = self._precision()
        precision[precision == 0] = np.nan
        return self._in_column_order(self._fitted.encoding.scale**2 / precision)

    def topics(self, n_top: int = 10) -> list[list[str]]:
        """For each hidden unit, the names of the ``n_top`` visible units of largest weight.

        Real columns are compared after standardising, so their units do not matter.
        """
        names = np.array(self._fitted.encoding.unit_names, object)
        weights = as_array(self._fitted.machine.groups[-1].weights).T
        strongest = np.argsort(-weights, axis=1, kind="stable")[:, : whole("n_top", n_top)]
        return [list(own) for own in names[strongest]]

    def _precision(self) -> Array:
        visible = self._fitted.machine.visible
        precision = visible.precision()
        return np.zeros(visible.size) if precision is None else as_array(precision)

    def _in_column_order(self, by_unit: Array) -> Array:
        return by_unit[..., np.argsort(self._fitted.encoding.unit_column, kind="stable")]
