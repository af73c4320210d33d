"""What binary units and spikes share: they reduce to logits and a gate."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from rbmkit.machine import gates
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.enumeration import TOO_MANY, all_digits, all_subsets
from rbmkit.machine.gates import Gate
from rbmkit.machine.layer import Channels, Layer
from rbmkit.machine.tensors import Parameters

_LEAST_ACTIVITY = 0.01  # Of a base made from running means, whose units must still turn on.
_SUBSET_COST = 8  # Listing a subset costs about this many rows of digits.


class Gated(Layer):
    """0/1 units h, perhaps with more attached, with P(h | I) ∝ ψ(Σh) exp((drive(I) + b)·h).

    ``bias`` is b, and ``gate`` holds ψ. That is why a count limit applies to any of them.
    """

    is_sparse = True
    gate_channel = LINEAR  # The channel whose statistic is h.

    def __init__(self, size: int, gate: Gate | None = None) -> None:
        super().__init__(size)
        self.bias, self.gate = torch.zeros(size), gate or Gate()

    @abstractmethod
    def drive(self, inputs: Channels) -> Tensor:
        """The logits less their bias."""

    def parameters(self) -> Parameters:
        return {"bias": self.bias, **self.gate.parameters()}

    def gate_energy(self, h: Tensor) -> Tensor:
        """-b·h - log ψ(Σh)."""
        linear = -(h @ self.bias)
        return linear if self.gate.is_independent else linear - self.gate.log_weight(h)

    def activity(self, inputs: Channels) -> Tensor:
        """E[h | I]."""
        return self.gate.mean(self.drive(inputs), self.bias)

    def log_partition(self, inputs: Channels) -> Tensor:
        return self.gate.log_partition(self.drive(inputs), self.bias)

    @property
    def max_count(self) -> int:
        """The most units that can be on at once."""
        return self.gate.max_count(self.size)

    def _cost_of_subsets(self) -> float:
        counts = range(min(self.max_count, 70) + 1)
        return min(_SUBSET_COST * sum(math.comb(self.size, count) for count in counts), TOO_MANY)

    @property
    def n_gate_states(self) -> float:
        """The cost of ``gate_states``, in rows."""
        return min(self._cost_of_subsets(), 2.0 ** min(self.size, 70))

    def gate_states(self, like: Tensor, most_rows: int) -> Iterator[Tensor]:
        """Every h that the gate allows, among others that it gives weight zero."""
        if self._cost_of_subsets() >= 2 ** min(self.size, 70):
            return all_digits([2] * self.size, like, most_rows)
        return all_subsets(self.size, self.max_count, like, most_rows)

    def match(self, mean: Tensor, variance: Tensor | None = None, n_rows: float = math.inf) -> None:
        if n_rows == math.inf:
            self.bias.copy_(torch.logit(mean, eps=_LEAST_ACTIVITY))
        else:  # Half a pseudo-count of each value keeps a constant column's bias finite.
            self.bias.copy_(torch.logit((mean * n_rows + 0.5) / (n_rows + 1)))

    def natural_parameters(self) -> Channels:
        return {self.gate_channel: self.bias}

    def bias_on(self, channel: str) -> Tensor | None:
        return self.bias if channel == self.gate_channel else None

    def start_at(self, activity: float, like: Tensor) -> Tensor:
        self.bias.fill_(math.log(activity / (1 - activity)))
        return torch.full_like(self.bias, activity)

    def scale_energy(self, beta: float) -> None:
        self.bias.mul_(beta)
        self.gate.scale_energy(beta)

    def clamp(self, values: Tensor) -> None:
        self.gate = gates.clamped(self.gate, values)

    @property
    def upward_channel(self) -> str:
        return self.gate_channel
