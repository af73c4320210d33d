"""What plots and reports need to know of a fitted model, beyond its public attributes."""

from typing import Any

import numpy as np
from torch import Tensor

from rbmkit.data.cells import Array
from rbmkit.data.table import Table, as_table
from rbmkit.estimators.attributes import in_column_order, standardised_weights
from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.convolutional import ConvSpikeSlabRBM
from rbmkit.estimators.sequences import site_labels
from rbmkit.machine.layers.gated import Gated
from rbmkit.sampling.temperatures import TemperedMachine


class ModelView:
    """Everything is in the order of the user's columns.

    ``unit_column`` has the column of each of ``visible_names_``. ``image_shape`` is a
    convolutional model's. ``warnings`` are those of training. ``has_gates`` says that each hidden
    unit is on or off.
    """

    def __init__(self, model: BaseRBM) -> None:
        fitted = model._fitted
        self.model, self.kinds, self.warnings = model, model.visible_, list(fitted.faults)
        self.has_names = fitted.encoding.names is not None
        self.has_grey_levels = fitted.encoding.has_grey_levels
        self.has_row_weights = fitted.mean_weight != 1
        self.labels = site_labels(fitted)
        self.has_letters = all(
            labels and all(isinstance(label, str) and len(label) == 1 for label in labels)
            for labels in self.labels
        )
        self.has_gates = all(isinstance(layer, Gated) for layer in fitted.machine.hidden.values())
        self.readings = fitted.encoding.describe()
        self.unit_column: Array = np.sort(fitted.encoding.unit_column)
        self.n_hidden, self.work_per_row = fitted.machine.n_hidden, fitted.machine.work_per_row
        self.image_shape: tuple[int, ...] | None = None
        if isinstance(model, ConvSpikeSlabRBM):
            self.image_shape = tuple(model._convolution["image_shape"])

    @property
    def dense_weights(self) -> Array:
        """W' for standardised columns: in the user's units a nearly constant one would swamp it."""
        return in_column_order(self.model._fitted, standardised_weights(self.model.machine_))

    def table(self, X: Any) -> Table:
        """``X`` with flat rows, and its columns in the fitted order."""
        model, fitted = self.model, self.model._fitted
        return fitted.encoding.align(as_table(model._flat(X, fitted.machine)), type(model).__name__)

    def activity(self, X: Any, seed: int) -> Array:
        """How likely each hidden unit is to be on, given one draw of any missing cells."""
        fitted, rng = self.model._fitted, self.model._rng(seed)

        def activities(v: Tensor) -> Tensor:
            return fitted.learner.posterior.activity(fitted.completed(v, rng)[:, : v.shape[1]], rng)

        return self.model._map(X, fitted.machine, activities).astype(np.float64)

    def independent_scores(self, X: Any) -> Array:
        """log p(x) in the user's units, if the training data's columns were independent."""
        fitted = self.model._fitted
        base = TemperedMachine(fitted.precise, fitted.moments)
        return self.model._map(
            X, fitted.precise, lambda v: base.base_log_marginal(v) - fitted.encoding.log_jacobian(v)
        )
