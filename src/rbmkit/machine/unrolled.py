"""A spike-and-slab machine as plain dense matrices, and what follows from them in closed form."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from rbmkit.machine.edge import LINEAR
from rbmkit.machine.layers.gaussian import Gaussian
from rbmkit.machine.layers.spike_slab import SpikeSlab
from rbmkit.machine.machine import Machine
from rbmkit.machine.properness import passes_bound
from rbmkit.machine.slab_constraints import SPIKE


@dataclass(frozen=True)
class UnrolledSpikeSlab:
    """W and Φ as [D, N]; α, μ and b as [N]; Λ as [D]; and k, the most spikes that can be on."""

    weights: Tensor
    phi: Tensor
    alpha: Tensor
    mu: Tensor
    bias: Tensor
    precision: Tensor
    k: int

    @classmethod
    def of(cls, machine: Machine) -> "UnrolledSpikeSlab":
        """The visible layer and the spike-and-slab layers, without any layer above them."""
        size = machine.visible.size
        basis = torch.eye(size, machine.n_even, dtype=machine.dtype, device=machine.device)
        slabs = {n: own for n, own in machine.odd.items() if isinstance(own, SpikeSlab)}
        inputs, layers = [own for n, own in machine.up(basis).items() if n in slabs], slabs.values()
        phi = [-2 * own[SPIKE] if SPIKE in own else 0 * own[LINEAR] for own in inputs]
        return cls(
            weights=torch.cat([own[LINEAR] for own in inputs], 1),
            phi=torch.cat(phi, 1).abs_(),  # A zero must not be -0.0, since it is divided by.
            alpha=torch.cat([layer.log_alpha.exp() for layer in layers]),
            mu=torch.cat([layer.mu for layer in layers]),
            bias=torch.cat([layer.bias for layer in layers]),
            precision=cast(Gaussian, machine.visible).precision(),
            k=sum(layer.max_count for layer in layers),
        )

    def given_spikes(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The linear term [rows, D] and precision [rows, D, D] of p(v | h), the ball aside."""
        outer = (self.weights * (h / self.alpha)[:, None, :]) @ self.weights.T
        precision = torch.diag_embed(self.precision + h @ self.phi.T) - outer
        return (h * self.mu) @ self.weights.T, precision

    def is_certainly_proper(self) -> bool:
        """Whether a sufficient test shows every p(v | h) to be proper without a ball.

        Φ_i cancels a share 1 / Σ_j W_ij²/(α_i Φ_ij) of W_i W_i'/α_i. Λ must cover what is left.
        """
        squares = self.weights.square()
        load = torch.where(squares > 0, squares / self.phi, 0).sum(0) / self.alpha
        uncovered = (1 - 1 / load).clamp_min(0)
        scaled = self.weights * (uncovered / self.alpha).sqrt() / self.precision.sqrt()[:, None]
        return passes_bound(scaled, 1.0, self.k)


def has_slabs(machine: Machine) -> bool:
    return any(isinstance(layer, SpikeSlab) for layer in machine.odd.values())
