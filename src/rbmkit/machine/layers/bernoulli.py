"""Binary units."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from rbmkit.kernels import bernoulli
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.gates import Gate, gate_from
from rbmkit.machine.layer import Channels
from rbmkit.machine.layers.gated import Gated
from rbmkit.machine.tensors import Parameters


class Bernoulli(Gated):
    """Units of 0 or 1, with P(x | I) ∝ ψ(Σx) exp((b + I)·x).

    Parameters
    ----------
    size : the number of units.
    gate : ψ, such as a ``CountLimit``. By default the units are independent.

    Examples
    --------
    >>> at_most_five = Bernoulli(100, CountLimit(0, 5))
    """

    def __init__(self, size: int, gate: Gate | None = None) -> None:
        super().__init__(size, gate)
        self.linear_bias, self.n_states = self.bias, self.n_gate_states

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(spec["size"], gate_from(spec.get("count")))

    def drive(self, inputs: Channels) -> Tensor:
        return inputs[LINEAR]

    def energy(self, x: Tensor) -> Tensor:
        return self.gate_energy(x)

    def sample(self, inputs: Channels, rng: RandomStream) -> Tensor:
        return self.gate.sample(inputs[LINEAR], self.bias, rng)

    def mean(self, inputs: Channels) -> Channels:
        return {LINEAR: self.activity(inputs)}

    def gradient(
        self, inputs: Channels, activity: Tensor, row_weights: Tensor
    ) -> tuple[Parameters, Channels]:
        weighted, total = bernoulli.weighted(activity, row_weights)
        gradient = {"bias": total}
        if self.gate.is_learned:
            gradient |= self.gate.gradient(inputs[LINEAR], self.bias, row_weights)
        return gradient, {LINEAR: weighted}

    def energy_gradient(self, x: Tensor, row_weights: Tensor) -> Parameters:
        if self.gate.is_learned:
            return super().energy_gradient(x, row_weights)
        return {"bias": row_weights @ x}

    def shift_gradient(self, gradient: Parameters) -> Tensor:
        return gradient["bias"]

    def log_marginal(self, x: Tensor, inputs: Channels) -> Tensor:
        if not self.gate.is_independent:
            raise ValueError("Units whose count is limited cannot have gaps.")
        logits = inputs[LINEAR] + self.bias
        return (x * logits + torch.nn.functional.logsigmoid(-logits)).nansum(1)

    def states(self, like: Tensor, most_rows: int) -> Iterator[Tensor]:
        return self.gate_states(like, most_rows)
