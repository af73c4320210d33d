"""The μ-spike-and-slab RBM of Courville, Bergstra and Bengio (2011)."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import as_table
from rbmkit.estimators.arguments import choice, flag, is_auto, number, whole
from rbmkit.estimators.base import BaseRBM, Design
from rbmkit.estimators.docstrings import with_parameters_of
from rbmkit.estimators.fitted import Array
from rbmkit.estimators.inspection import as_array
from rbmkit.machine.build import Blueprint
from rbmkit.machine.constraints import CONSTRAINTS
from rbmkit.machine.machine import Machine, side_by_side
from rbmkit.machine.signals import Hidden
from rbmkit.machine.unrolled import UnrolledSpikeSlab

# The activity that gave the best features on validation images, from each number of updates on.
_ACTIVITY_FROM = {0: 0.05, 20_000: 0.10, 80_000: 0.15}
_BALL_MARGIN = 1.25
_FEATURES = ("spike", "slab", "both")


@dataclass(eq=False, repr=False)
class BaseSpikeSlabRBM(BaseRBM):
    """What the dense and the convolutional model share."""

    _: KW_ONLY
    constraint: str = "ball"
    radius: float | str = "auto"
    fit_mu: bool = True
    fit_phi: bool = True
    features: str = "spike"

    def _slab_blueprint(self, constraints: tuple[str, ...]) -> Blueprint:
        choice("features", self.features, _FEATURES)
        return {
            "constraint": choice("constraint", self.constraint, constraints),
            "fit_mu": flag("fit_mu", self.fit_mu),
            "fit_phi": flag("fit_phi", self.fit_phi),
        }

    def _automatic_sparsity(self, machine: Machine, n_updates: int) -> float | None:
        ceiling = super()._automatic_sparsity(machine, n_updates)
        if ceiling is None:
            return _ACTIVITY_FROM[max(least for least in _ACTIVITY_FROM if least <= n_updates)]
        # Under a Φ rule the penalty reaches α, and a target out of reach would raise it for ever.
        return ceiling / 2 if machine.constraints["hidden"].ties_phi else ceiling

    def _adapt_to(self, machine: Machine, rows: Rows) -> None:
        if next(iter(machine.blueprint["hidden"].values()))["slab"]["constraint"] != "ball":
            return
        if not is_auto(self.radius):
            machine.radius = number("radius", self.radius)
            return
        farthest = max(float(v.nan_to_num(1.0).norm(dim=1).max()) for v in rows.chunks())
        # However few the rows, the ball holds nearly all of a standard Gaussian.
        least = machine.radius or math.sqrt(rows.width) + 3
        machine.radius = max(least, _BALL_MARGIN * farthest)

    def _slab_parameter(self, name: str) -> Tensor:
        return side_by_side([getattr(group.units, name) for group in self._fitted.machine.groups])

    @property
    def mu_(self) -> Array:
        """Each unit's slab mean μ, for standardised columns and filters of unit length."""
        return as_array(self._slab_parameter("mu"))

    @property
    def alpha_(self) -> Array:
        """Each unit's slab precision α, for standardised columns and filters of unit length."""
        return as_array(self._slab_parameter("log_alpha").exp())

    @property
    def phi_(self) -> Array:
        """Φ', shaped like ``components_``: the precision that each spike adds to each column."""
        group = self._fitted.machine.groups[-1]
        phi = torch.zeros_like(group.weights) if group.phi is None else group.phi
        scaled: Array = as_array(phi).T / self._fitted.encoding.scale**2
        return scaled

    @property
    def radius_(self) -> float | None:
        """The ball's radius in standardised units, or None under another constraint."""
        return self._fitted.machine.radius

    @property
    def _n_features_out(self) -> int:
        return self._fitted.machine.n_hidden * (2 if self.features == "both" else 1)

    def _features_of(self, expected: Hidden) -> Tensor:
        if choice("features", self.features, _FEATURES) == "both":
            return torch.cat([expected.activity, expected.value], 1)
        return expected.activity if self.features == "spike" else expected.value

    def _features(self, v: Tensor) -> Tensor:
        if self.features == "spike":
            return super()._features(v)
        machine = self._fitted.machine
        values, activities = zip(*machine.expectations(machine.up(v)), strict=True)
        return self._features_of(Hidden(side_by_side([*values]), side_by_side([*activities])))

    def _hidden_from(self, features: Tensor) -> Hidden:
        """Spikes alone stand for slabs at μ; slabs alone, for spikes at their usual activity."""
        if self.features == "both":
            activity, value = features.chunk(2, 1)
            return Hidden(value, activity)
        if self.features == "slab":
            return Hidden(features, self._fitted.moments.activity.expand_as(features))
        return Hidden(features * self._slab_parameter("mu"), features)

    def visible_distribution(self, spikes: Any) -> tuple[Array, Array]:
        """The mean (n_columns,) and covariance of the Gaussian p(x | h), with the slabs summed out.

        ``spikes`` is one 0/1 state h of shape (n_components,). The ball, if any, is left out.
        """
        machine, encoding = self._fitted.precise, self._fitted.encoding
        h = np.asarray(spikes, np.float64)
        if h.shape != (machine.n_hidden,) or not np.isin(h, (0, 1)).all():
            raise ValueError(f"spikes must be {machine.n_hidden} values, each 0 or 1.")
        state = machine.visible.bias.new_tensor(h[None])
        linear, precision = UnrolledSpikeSlab.of(machine).given_spikes(state)
        root, failed = torch.linalg.cholesky_ex(precision[0])
        if failed:
            raise ValueError(
                "For these spikes p(x | h) is not a proper Gaussian: only the ball, or the limit "
                'k, bounds it. A constraint such as "mixed" makes it proper for every allowed h.'
            )
        covariance = as_array(torch.cholesky_inverse(root))
        mean = covariance @ as_array(linear[0]) * encoding.scale + encoding.shift
        return mean, covariance * np.outer(encoding.scale, encoding.scale)


@with_parameters_of(BaseRBM)
@dataclass(eq=False, repr=False)
class SpikeSlabRBM(BaseSpikeSlabRBM):
    """An RBM for real data whose hidden units pair a 0/1 spike h with a real slab s.

    For standardised columns v, the energy is
    -Σ (v·W_i) s_i h_i + ½ v'(Λ + Σ Φ_i h_i)v
    + Σ [½ α_i s_i² - α_i μ_i s_i h_i + ½ α_i μ_i² h_i - b_i h_i].

    Parameters
    ----------
    n_components : the number N of hidden units.
    k : the most spikes that may be on at once; None sets no limit.
    constraint : how the density is kept proper. ``"ball"`` leaves the parameters free and holds v
        within ``radius`` of the mean. ``"lambda"``, ``"phi_scalar"``, ``"phi_diagonal"``,
        ``"phi_l1"`` and ``"mixed"`` guarantee that every p(v | h) is a proper Gaussian.
    radius : in standardised units. ``"auto"`` is 1.25 times the distance of the farthest row.
    fit_mu, fit_phi : whether μ and Φ are learned. With both off this is the original ssRBM. A
        constraint on Φ still sets the part of Φ that it needs.
    features : what ``transform`` gives: ``"spike"`` for E[h | v], ``"slab"`` for E[s h | v], or
        ``"both"``, spikes first.
    sparsity : a target ρ for each spike's mean activity. ``"auto"`` is 0.05, or 0.10 in a run of
        20,000 updates or more, and 0.15 from 80,000. With a limit it is k / N, or half that under
        a constraint on Φ.
    """

    _: KW_ONLY
    k: int | None = None

    def _design(self, X: Any, sample_weight: Any) -> Design:
        n_units = whole("n_components", self.n_components)
        group: Blueprint = {"size": n_units, "slab": self._slab_blueprint(CONSTRAINTS)}
        if self.k is not None:
            group["count"] = {"k": whole("k", self.k, 1, n_units), "min_count": 0, "n_groups": 1}
        table = as_table(X)
        return table, Encoding.fit(table, "gaussian", weights=sample_weight), {"hidden": group}
