"""What must hold of the parameters after every update."""

import math
from typing import cast

import torch
from torch import Tensor

from rbmkit.kernels.spike_slab import fix_gauge
from rbmkit.machine.group import HiddenGroup
from rbmkit.machine.layers.gaussian import MIN_VARIANCE
from rbmkit.machine.layers.spike_slab import SpikeSlabHidden
from rbmkit.machine.properness import shrink_to_bound
from rbmkit.machine.signals import Parameters
from rbmkit.machine.visible import VisibleLayer

PHI_RULES = ("phi_scalar", "phi_diagonal", "phi_l1", "mixed")
EIGENVALUE_BOUNDS = {"lambda": 1.0, "mixed": 2.0}
CONSTRAINTS = ("ball", "lambda", *PHI_RULES)


class Constraint:
    """The rule for one hidden group. This base class leaves its parameters free."""

    ties_phi = False  # Whether Φ follows from W and α.

    def __init__(self, visible: VisibleLayer, group: HiddenGroup) -> None:
        self.visible, self.group = visible, group

    def parameters(self) -> Parameters:
        """The raw parameters that the optimiser moves."""
        return self.group.parameters()

    def pull_back(self, gradient: Parameters) -> Parameters:
        """Turn a gradient of the group's parameters into one of the raw parameters."""
        return gradient

    def project(self) -> None:
        """Move the raw parameters back into the allowed set."""

    def derive(self) -> None:
        """Recompute what follows from the raw parameters."""


def phi_floor(rule: str, weights: Tensor, alpha: Tensor) -> Tensor:
    """The part of Φ that the rule ties to W [D, filters] and α [filters]."""
    if rule == "phi_scalar":
        return (weights.square().sum(0) / alpha).expand_as(weights)
    if rule == "phi_diagonal":
        return len(weights) * weights.square() / alpha
    least_trace = weights.abs() * weights.abs().sum(0) / alpha
    return 0.5 * least_trace if rule == "mixed" else least_trace


class SpikeSlabConstraint(Constraint):
    """Keeps Φ ≥ 0, each filter at unit length, and the named one of ``CONSTRAINTS``.

    Under a Φ rule, Φ = ζ + ``phi_floor``, where ζ ≥ 0 is learned if ``fit_phi`` and else is 0.
    """

    def __init__(self, visible: VisibleLayer, group: HiddenGroup, rule: str, fit_phi: bool) -> None:
        super().__init__(visible, group)
        self.units = cast(SpikeSlabHidden, group.units)
        self.rule, self.fit_phi, self.ties_phi = rule, fit_phi, rule in PHI_RULES
        self.zeta = torch.zeros_like(group.weights) if self.ties_phi else group.phi

    def parameters(self) -> Parameters:
        return self._with_zeta(self.group.parameters(), self.zeta)

    def _with_zeta(self, named: Parameters, zeta: Tensor | None) -> Parameters:
        named.pop("phi", None)
        return named | ({"zeta": zeta} if self.fit_phi and zeta is not None else {})

    def _floor(self, weights: Tensor, log_alpha: Tensor) -> Tensor:
        # A shared filter must satisfy its unit of least α.
        return phi_floor(self.rule, weights, self.group.by_filter(log_alpha).amin(0).exp())

    def pull_back(self, gradient: Parameters) -> Parameters:
        if self.ties_phi:
            with torch.inference_mode(False), torch.enable_grad():
                raw = [self.group.weights, self.units.log_alpha]
                leaves = [tensor.clone().requires_grad_() for tensor in raw]
                through_phi = torch.autograd.grad(self._floor(*leaves), leaves, gradient["phi"])
            gradient["weights"] += through_phi[0]
            gradient["log_alpha"] += through_phi[1]
        return self._with_zeta(gradient, gradient.get("phi"))

    def project(self) -> None:
        if self.zeta is not None:
            self.zeta.clamp_(min=0)
        if self.rule in EIGENVALUE_BOUNDS:
            self._bound_eigenvalues(EIGENVALUE_BOUNDS[self.rule])
        fix_gauge(self.group.weights, self.units.log_alpha, self.units.mu)
        if self.ties_phi:
            self._bound_alpha()

    def _bound_alpha(self) -> None:
        """A spike adds about 1/α to the precision, so cap that as Λ is capped.

        This weakens the unit's W, in the fixed gauge. Raising α alone would let μ grow without end.
        """
        shortfall = (math.log(MIN_VARIANCE) - self.units.log_alpha).clamp_(min=0)
        self.units.log_alpha.add_(shortfall)
        self.units.mu.mul_(shortfall.mul_(-0.5).exp_())

    def _bound_eigenvalues(self, bound: float) -> None:
        precision = cast(Tensor, self.visible.precision())
        scale = torch.outer(precision.sqrt(), (0.5 * self.units.log_alpha).exp())
        k = self.units.gate.max_count(self.group.size)
        self.group.weights.copy_(shrink_to_bound(self.group.weights / scale, bound, k) * scale)

    def derive(self) -> None:
        if self.ties_phi:
            floor = self._floor(self.group.weights, self.units.log_alpha)
            torch.add(cast(Tensor, self.zeta), floor, out=self.group.phi)
