"""One update of a machine, and all the state that the next one depends on."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels import ascent
from rbmkit.kernels.random import RandomStream
from rbmkit.kernels.small_binary import SmallBinary
from rbmkit.machine.build import build, initialise
from rbmkit.machine.machine import Machine, side_by_side
from rbmkit.machine.signals import Parameters
from rbmkit.sampling.clamped import draw_missing
from rbmkit.sampling.path import Moments, Path
from rbmkit.training.optimizer import Optimizer
from rbmkit.training.phases import PHASES
from rbmkit.training.settings import Settings
from rbmkit.training.sparsity import SparsityPenalty

_ACTIVITY_DECAY = 0.9
_CLAMPED_SWEEPS = 5


class Learner:
    """Stochastic maximum likelihood. ``moments.activity`` follows the data's hidden means."""

    def __init__(self, machine: Machine, settings: Settings, moments: Moments) -> None:
        self.machine, self.settings, self.moments = machine, settings, moments
        self.stream = RandomStream(settings.seed, machine.device)
        chains = Path(machine, moments).draw_base(settings.n_chains, self.stream)
        self.phase = PHASES[settings.algorithm](machine, settings, chains)
        self.optimizer = Optimizer(machine, settings, (moments.mean, moments.activity))
        self.n_updates = 0
        self._penalty = SparsityPenalty(machine, moments.activity)
        self._even_weights: dict[int, tuple[Tensor, Tensor]] = {}
        self._small: SmallBinary | None = None
        if machine.is_plain and settings.algorithm == "pcd":
            [name], live = machine.constraints, machine.parameters()
            names = f"{name}.weights", "visible.bias", f"{name}.bias"
            self._small = SmallBinary({own: live[own] for own in names})

    def complete(self, batch: Tensor, stream: RandomStream) -> Tensor:
        """The batch with its missing entries drawn given the rest."""
        return draw_missing(self.machine, batch, self.moments.mean, _CLAMPED_SWEEPS, stream)

    def _row_weights(self, n_rows: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        """Signed weights for the gradient, which sum to zero, and the data's, which sum to one."""
        if weights is None:
            if n_rows not in self._even_weights:
                ones = self.moments.mean.new_ones(n_rows)
                self._even_weights[n_rows] = self._row_weights(n_rows, ones)
            return self._even_weights[n_rows]
        positive, n_chains = weights / n_rows, self.phase.chains.shape[0]
        total = positive.sum()
        negative = positive if self.phase.mirrors_batch else (total / n_chains).expand(n_chains)
        shares = torch.where(total > 0, positive / total, 1 / n_rows)
        return torch.cat((positive, -negative)), shares

    def gradient(self, batch: Tensor, weights: Tensor | None = None) -> tuple[Parameters, Tensor]:
        """An estimate of the mean log-likelihood's gradient, and the batch's hidden means.

        Under a constraint on Φ, the gradient holds the sparsity penalty's too.
        """
        n_rows = batch.shape[0]
        signed, shares = self._row_weights(n_rows, weights)
        if self._small and signed.shape[0] <= self._small.max_rows:
            gradient, activity, self.phase.chains = self._small.contrast(
                batch, self.phase.chains, (signed, shares), self.settings.gibbs_steps, self.stream
            )
            return gradient, activity
        v, fields = self.phase.contrast(batch, self.moments, self.stream)
        activities = self.machine.activities(fields)
        means = side_by_side([shares @ own[:n_rows] for own in activities])
        self._penalty.reweigh(activities, n_rows, self.settings)
        return self.machine.gradient(v, signed, fields, activities), means

    def apply(self, gradient: Parameters, activity: Tensor, rate: float) -> None:
        self.n_updates += 1
        ascent.follow(self.moments.activity, activity, 1 - _ACTIVITY_DECAY)
        decay = self.settings.weight_decay
        self.optimizer.step(
            gradient, self._penalty.on_biases(self.settings), rate, decay, self.n_updates
        )
        self.machine.constrain()

    def update(self, batch: Tensor, rate: float, weights: Tensor | None = None) -> None:
        """Learn from complete rows. ``weights`` have mean 1 over the whole data."""
        self.apply(*self.gradient(batch, weights), rate)

    def start_again(self) -> None:
        """Forget all that was learned, and use up a restart to go on at a fifth of the rate."""
        machine, moments, old = self.machine, self.moments, self.settings
        self.settings = replace(
            old, learning_rate=old.learning_rate / 5, n_restarts=old.n_restarts - 1
        )
        activity = old.initial_activity(machine.n_hidden)
        initialise(machine, (moments.mean, moments.variance), moments.n_rows, activity, self.stream)
        moments.activity.fill_(activity)
        self.restore(Learner(machine, self.settings, moments).state())

    def state(self) -> dict[str, Any]:
        """Everything that an update changes. The tensors are the live ones."""
        return {
            "parameters": self.machine.parameters(),
            "radius": self.machine.radius,
            "optimizer": self.optimizer.moments(),
            "phase": self.phase.state(),
            "moments": dict(vars(self.moments)),
            "stream": self.stream.state,
            "n_updates": self.n_updates,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.machine.load(state["parameters"])
        self.machine.radius = state["radius"]
        for name, own in self.optimizer.moments().items():
            own.copy_(state["optimizer"][name])
        self.phase.restore(state["phase"])
        for name in ("mean", "variance", "activity"):
            getattr(self.moments, name).copy_(state["moments"][name])
        self.moments.n_rows = state["moments"]["n_rows"]
        self.stream.state.copy_(state["stream"])
        self.n_updates = state["n_updates"]

    def to_state(self) -> dict[str, Any]:
        """``state`` together with what is needed to build the learner again."""
        return {
            "blueprint": self.machine.blueprint,
            "settings": asdict(self.settings),
            **self.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device | str) -> "Learner":
        machine = build(state["blueprint"], state["moments"]["mean"].dtype, device)
        zeros, size = machine.visible.bias.new_zeros, machine.visible.size
        blank = Moments(zeros(size), zeros(size), zeros(machine.n_hidden), n_rows=1)
        learner = cls(machine, Settings(**state["settings"]), blank)
        learner.restore(state)
        return learner
