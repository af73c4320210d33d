"""Parallel tempering with alternating even and odd swaps and a ladder that tunes itself.

The tuning follows Syed, Bouchard-Côté, Deligiannidis and Doucet (2022): space the rungs so that
all neighbours refuse swaps equally often.
"""

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.sampling.path import Path

_MIN_REFUSAL = 1e-3  # Keeps the ladder strictly decreasing.


class Tempering:
    """Replicas ``states`` [rungs, chains, D] at ``betas``, which fall from 1 to 0."""

    def __init__(self, start: Tensor, n_rungs: int) -> None:
        self.states = start.repeat(n_rungs, 1, 1)
        self.betas = torch.linspace(1, 0, n_rungs, dtype=start.dtype, device=start.device)
        self.refusals = start.new_zeros(n_rungs - 1)  # Summed since the ladder last moved.
        self.n_sweeps = 0

    @property
    def samples(self) -> Tensor:
        """The replicas at β = 1."""
        return self.states[0]

    def sweep(self, path: Path, stream: RandomStream) -> None:
        """Offer swaps to every other pair of neighbours, then move each replica."""
        n_rungs, n_chains, width = self.states.shape
        device = self.states.device
        rungs = torch.arange(n_rungs, device=device)
        partners = (rungs + 1 - 2 * ((rungs + self.n_sweeps) % 2)).clamp(0, n_rungs - 1)
        v = self.states.view(-1, width)
        beta = self.betas.repeat_interleave(n_chains)[:, None]
        other = self.betas[partners].repeat_interleave(n_chains)[:, None]
        fields = path.machine.up(v)

        gain = path.log_ratio(v, fields, beta, other).view(n_rungs, n_chains)
        chance = (gain + gain[partners]).clamp(max=0).exp().nan_to_num(0)
        draws = stream.uniform(n_rungs, n_chains)[torch.minimum(rungs, partners)]
        source_rung = torch.where(draws < chance, partners[:, None], rungs[:, None])
        source = (source_rung * n_chains + torch.arange(n_chains, device=device)).flatten()
        self.refusals += ((1 - chance).mean(1) * (partners > rungs))[:-1]

        moved = path.sweep(v[source], [field.rows(source) for field in fields], beta, stream)
        self.states = moved.view_as(self.states)
        self.n_sweeps += 1

    def barrier(self) -> Tensor:
        """The sum of the refusal rates. A good ladder has about twice as many rungs."""
        return self.refusals.sum() * 2 / self.n_sweeps

    def retune(self, n_rungs: int | None = None) -> None:
        """Respace the ladder from the refusals seen since it last moved."""
        rates = (self.refusals * 2 / self.n_sweeps).clamp_min(_MIN_REFUSAL)
        climbed = torch.cat([rates.new_zeros(1), rates.cumsum(0)])
        n_rungs = n_rungs or len(self.betas)
        wanted = climbed[-1] * torch.linspace(0, 1, n_rungs, dtype=rates.dtype, device=rates.device)
        below = (torch.searchsorted(climbed, wanted, right=True) - 1).clamp(0, len(rates) - 1)
        share = ((wanted - climbed[below]) / rates[below]).clamp(0, 1)
        if n_rungs != len(self.betas):
            self.states = self.states[below + (share > 0.5)]
        self.betas = torch.lerp(self.betas[below], self.betas[below + 1], share)
        self.refusals, self.n_sweeps = rates.new_zeros(n_rungs - 1), 0
