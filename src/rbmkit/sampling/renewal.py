"""Persistent chains of a limited life."""

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine, Signals
from rbmkit.sampling.sampler import PersistentChains, SamplerState


class RenewedChains(PersistentChains):
    """Each starts again from white noise of unit variance, with a chance of 1 / ``life`` an update.

    Chains that never mix are kept moving by training alone. The gradient then never sees the
    states in which chains from noise come to rest, and those take the model's mass.
    """

    def __init__(self, n_sweeps: int, life: int) -> None:
        super().__init__(n_sweeps)
        self.life = life

    def contrast(
        self, machine: Machine, state: SamplerState, positive: Tensor, rng: RandomStream
    ) -> tuple[Tensor, Signals]:
        found, chains = super().contrast(machine, state, positive, rng), state.samples
        noise = rng.normal(*chains.shape).to(chains)
        noise /= noise.square().mean(1, keepdim=True).sqrt()
        is_renewed = rng.uniform(len(chains), 1) * self.life < 1
        chains.copy_(torch.where(is_renewed, noise, chains))
        return found
