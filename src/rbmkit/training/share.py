"""One process's share of each update: its rows of the batch, and its chains."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.cells import Array
from rbmkit.data.rows import Rows
from rbmkit.machine.signals import Parameters
from rbmkit.training.learner import Learner
from rbmkit.training.team import Team

_CHAIN_AXIS = -2  # In a phase's state, matrices hold chains; vectors describe the tempering ladder.


class Whole:
    """The share of a process that trains alone."""

    def __init__(self, learner: Learner, rows: Rows) -> None:
        self.learner, self.rows = learner, rows

    def gradient(self, indices: Array) -> tuple[Parameters, Tensor]:
        """What ``Learner.apply`` takes, for the batch at ``indices``."""
        learner, rows = self.learner, self.rows
        batch = rows.take(indices)
        if rows.has_missing:
            batch = learner.complete(batch, learner.stream)
        return learner.gradient(batch, None if rows.weights is None else rows.weights[indices])

    def deal(self) -> None:
        """Take this process's chains from the learner."""

    def collect(self) -> None:
        """Return every process's chains to the learner, whose state is then whole."""


class Part(Whole):
    """The share of one rank among several.

    After ``collect``, every rank's learner holds the same state, laid out as one process's is. So a
    checkpoint needs nothing from the other ranks, and any number of ranks can resume it.
    """

    def __init__(self, learner: Learner, rows: Rows, team: Team) -> None:
        super().__init__(learner, rows)
        settings, self.team = learner.settings, team
        if settings.n_chains < team.size:
            raise ValueError(
                f"n_chains={settings.n_chains} is too few to share among {team.size} ranks."
            )
        own = replace(settings, n_chains=len(self._own(torch.arange(settings.n_chains))))
        self._local = Whole(Learner(learner.machine, own, learner.moments), rows)

    def _own(self, tensor: Tensor, dim: int = 0) -> Tensor:
        return tensor.tensor_split(self.team.size, dim)[self.team.rank]

    def gradient(self, indices: Array) -> tuple[Parameters, Tensor]:
        team, worker = self.team, self._local.learner
        own = np.array_split(indices, team.size)[team.rank]
        # Each rank's draws branch off the common stream, which is thus all there is to save.
        worker.stream.state.copy_(self.learner.stream.counters(team.size)[team.rank])
        # A rank left with no row works on a stand-in that counts for nothing.
        gradient, activity = self._local.gradient(own if len(own) else indices[:1])
        share = len(own) / len(indices)
        ladder = [value for value in worker.phase.state().values() if _n_axes(value) == 1]
        parts = [*gradient.values(), activity, *ladder]
        flat = torch.cat([part.reshape(-1) for part in parts])
        pieces = flat.split([part.numel() for part in parts])
        for piece in pieces[: len(gradient)]:
            piece.mul_(share)
        activity = pieces[len(gradient)].mul_(self._weight_share(own, indices))
        team.sum_(flat)
        for value, total in zip(ladder, pieces[len(gradient) + 1 :], strict=True):
            value.copy_(total / team.size)
        named = zip(gradient.items(), pieces, strict=False)
        return {name: piece.view(like.shape) for (name, like), piece in named}, activity

    def _weight_share(self, own: Array, indices: Array) -> Tensor | float:
        weights, even = self.rows.weights, len(own) / len(indices)
        if weights is None:
            return even
        total = weights[indices].sum()
        return torch.where(total > 0, weights[own].sum() / total, even)

    def deal(self) -> None:
        self._local.learner.phase.restore(
            {
                name: self._own(value, _CHAIN_AXIS).contiguous() if _n_axes(value) > 1 else value
                for name, value in self.learner.phase.state().items()
            }
        )

    def collect(self) -> None:
        self.learner.phase.restore(
            {
                name: self.team.concatenated(value, _CHAIN_AXIS) if _n_axes(value) > 1 else value
                for name, value in self._local.learner.phase.state().items()
            }
        )


def _n_axes(value: object) -> int:
    return value.ndim if isinstance(value, Tensor) else 0
