"""The RBM with independent binary hidden units."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch

from rbmkit.data.encoding import Encoding
from rbmkit.data.table import as_table
from rbmkit.estimators.arguments import seed_from, whole
from rbmkit.estimators.base import BaseRBM, Design
from rbmkit.estimators.docstrings import with_parameters_of
from rbmkit.estimators.fitted import Fitted
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.build import Blueprint
from rbmkit.sampling.path import guessed_moments
from rbmkit.training.learner import Learner


@dataclass(eq=False, repr=False)
class BinaryHiddenRBM(BaseRBM):
    """An RBM with binary hidden units over any mixture of visible ones."""

    _: KW_ONLY
    visible: str | dict[Any, str] = "auto"
    center: bool = True

    def _hidden_blueprint(self) -> dict[str, Blueprint]:
        raise NotImplementedError

    def _design(self, X: Any, sample_weight: Any) -> Design:
        hidden, table = self._hidden_blueprint(), as_table(X)
        return table, Encoding.fit(table, self.visible, weights=sample_weight), hidden


@with_parameters_of(BaseRBM)
@dataclass(eq=False, repr=False)
class RBM(BinaryHiddenRBM):
    """A restricted Boltzmann machine: p(v, h) ∝ exp(a·v + b·h + v'Wh - ½ Σ Λv²).

    Parameters
    ----------
    n_components : the number N of binary hidden units h.
    visible : ``"bernoulli"``, ``"gaussian"`` (with a learned precision Λ), ``"categorical"``, or a
        dict from column to one of these. ``"auto"`` types an array as a whole and a data frame
        column by column.
    sparsity : a target ρ for each unit's mean activity, which gives the sparse RBM.
    center : whether gradients are centred on the visible and hidden means.
    """

    _: KW_ONLY
    sparsity: float | str | None = None

    def _hidden_blueprint(self) -> dict[str, Blueprint]:
        return {"hidden": {"size": whole("n_components", self.n_components)}}

    @classmethod
    def from_parameters(
        cls, components: Any, intercept_visible: Any, intercept_hidden: Any, **options: Any
    ) -> Self:
        """A fitted RBM of binary units from W' (n_hidden, n_visible), a and b.

        ``options`` are constructor arguments, such as ``device``.
        """
        weights, a, b = (
            np.asarray(own.detach().cpu() if isinstance(own, torch.Tensor) else own, np.float64)
            for own in (components, intercept_visible, intercept_hidden)
        )
        if weights.ndim != 2 or not weights.size or (b.shape + a.shape) != weights.shape:
            raise ValueError(
                "components must have shape (n_hidden, n_visible), intercept_visible (n_visible,) "
                f"and intercept_hidden (n_hidden,), not {weights.shape}, {a.shape} and {b.shape}."
            )
        if not all(np.isfinite(own).all() for own in (weights, a, b)):
            raise ValueError("components and both intercepts must be finite.")
        options.setdefault("visible", "bernoulli")
        model = cls(len(b), **options)
        encoding = Encoding.binary(len(a))
        machine = model._build(encoding, model._hidden_blueprint())
        named = {"hidden.weights": weights.T, "visible.bias": a, "hidden.bias": b}
        machine.load({name: torch.tensor(value.copy()) for name, value in named.items()})
        moments = guessed_moments(machine, RandomStream(0, machine.device))
        seed = seed_from(model.random_state)
        settings = model._settings(machine, moments.n_rows, seed, is_chunk=False)
        model._state = Fitted(encoding, Learner(machine, settings, moments))
        return model
