"""A spike-and-slab machine as plain dense matrices, and what follows from them in closed form."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from rbmkit.machine.layers.spike_slab import SpikeSlabHidden
from rbmkit.machine.machine import Machine
from rbmkit.machine.properness import passes_bound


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
        identity = torch.eye(machine.visible.size, dtype=machine.dtype, device=machine.device)
        fields = machine.up(identity)
        phi = [0 * f.linear if f.quadratic is None else -2 * f.quadratic for f in fields]
        layers = [cast(SpikeSlabHidden, group.units) for group in machine.groups]
        return cls(
            weights=torch.cat([field.linear for field in fields], 1),
            phi=torch.cat(phi, 1).abs_(),  # A zero must not be -0.0, since it is divided by.
            alpha=torch.cat([layer.log_alpha.exp() for layer in layers]),
            mu=torch.cat([layer.mu for layer in layers]),
            bias=torch.cat([layer.bias for layer in layers]),
            precision=cast(Tensor, machine.visible.precision()),
            k=sum(layer.gate.max_count(len(layer.bias)) for layer in layers),
        )

    def given_spikes(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The linear term [rows, D] and precision [rows, D, D] of p(v | h), the wall aside."""
        outer = (self.weights * (h / self.alpha)[:, None, :]) @ self.weights.T
        precision = torch.diag_embed(self.precision + h @ self.phi.T) - outer
        return (h * self.mu) @ self.weights.T, precision

    def is_certainly_proper(self) -> bool:
        """Whether a sufficient test shows every p(v | h) to be proper without a wall.

        Φ_i cancels a share 1 / Σ_j W_ij²/(α_i Φ_ij) of W_i W_i'/α_i. Λ must cover what is left.
        """
        squares = self.weights.square()
        load = torch.where(squares > 0, squares / self.phi, 0).sum(0) / self.alpha
        uncovered = (1 - 1 / load).clamp_min(0)
        scaled = self.weights * (uncovered / self.alpha).sqrt() / self.precision.sqrt()[:, None]
        return passes_bound(scaled, 1.0, self.k)


def has_slabs(machine: Machine) -> bool:
    return not machine.groups[0].units.is_binary
