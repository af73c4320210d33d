"""Negative phases: where the samples that stand for the model come from."""

from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine
from rbmkit.machine.signals import Field
from rbmkit.sampling.path import Moments, Path
from rbmkit.sampling.tempering import Tempering
from rbmkit.training.settings import Settings

_SWEEPS_A_RETUNING = 100


class PersistentChains:
    """PCD-k (Tieleman, 2008): chains that run on from one update to the next."""

    mirrors_batch = False  # Whether negative row n stands against data row n.

    def __init__(self, machine: Machine, settings: Settings, chains: Tensor) -> None:
        self.machine, self.settings, self.chains = machine, settings, chains

    def _sweep(self, v: Tensor, stream: RandomStream, fields: list[Field] | None = None) -> Tensor:
        return self.machine.sweep(v, stream, fields, is_learning=True)

    def contrast(
        self, batch: Tensor, moments: Moments, stream: RandomStream
    ) -> tuple[Tensor, list[Field]]:
        """The batch stacked on the negative rows, and the upward fields of them all."""
        chains = self.chains
        for _ in range(self.settings.gibbs_steps - 1):
            chains = self._sweep(chains, stream)
        v = torch.cat((batch, chains))
        fields = self.machine.up(v)
        # One upward pass serves both the gradient and the sweep that the next update will use.
        negative = slice(batch.shape[0], None)
        self.chains = self._sweep(chains, stream, [f.rows(negative) for f in fields])
        return v, fields

    def state(self) -> dict[str, Any]:
        return {"chains": self.chains}

    def restore(self, state: dict[str, Any]) -> None:
        self._adopt(state["chains"].to(self.chains))

    def _adopt(self, chains: Tensor) -> None:
        if chains.shape[1:] != (self.machine.visible.size,):
            raise ValueError(f"Chains of shape {tuple(chains.shape)} do not fit the visible units.")
        self.chains = chains


class ContrastiveDivergence(PersistentChains):
    """CD-k (Hinton, 2002): chains that restart at the batch."""

    mirrors_batch = True

    def contrast(
        self, batch: Tensor, moments: Moments, stream: RandomStream
    ) -> tuple[Tensor, list[Field]]:
        positive = negative = self.machine.up(batch)
        self.chains = batch
        for _ in range(self.settings.gibbs_steps):
            self.chains = self._sweep(self.chains, stream, negative)
            negative = self.machine.up(self.chains)
        fields = [own.above(other) for own, other in zip(positive, negative, strict=True)]
        return torch.cat((batch, self.chains)), fields


class TemperedChains(PersistentChains):
    """Persistent chains that mix by parallel tempering (Desjardins et al., 2010)."""

    def __init__(self, machine: Machine, settings: Settings, chains: Tensor) -> None:
        super().__init__(machine, settings, chains)
        self.ladder = Tempering(chains, settings.n_temperatures)

    def contrast(
        self, batch: Tensor, moments: Moments, stream: RandomStream
    ) -> tuple[Tensor, list[Field]]:
        path = Path(self.machine, moments)
        for _ in range(self.settings.gibbs_steps):
            self.ladder.sweep(path, stream)
            if self.ladder.n_sweeps >= _SWEEPS_A_RETUNING:
                self.ladder.retune()
        self.chains = self.ladder.samples
        v = torch.cat((batch, self.chains))
        return v, self.machine.up(v)

    def state(self) -> dict[str, Any]:
        ladder = self.ladder
        return {
            "states": ladder.states,
            "betas": ladder.betas,
            "refusals": ladder.refusals,
            "n_sweeps": ladder.n_sweeps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        ladder = self.ladder
        ladder.states, ladder.betas, ladder.refusals = (
            state[name].to(self.chains, copy=True) for name in ("states", "betas", "refusals")
        )
        ladder.n_sweeps = state["n_sweeps"]
        self._adopt(ladder.samples)


PHASES = {"pcd": PersistentChains, "cd": ContrastiveDivergence, "pt": TemperedChains}
