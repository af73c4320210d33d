"""A machine given some of its visible entries."""

import torch
from torch import Tensor

from rbmkit.inference.posterior import padded
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine, Signals


class Held(Machine):
    """``machine``, but every draw keeps the entries of the row ``given`` that are not NaN.

    So any sampler that draws through it samples the conditional distribution.
    """

    def __init__(self, machine: Machine, given: Tensor) -> None:
        super().__init__(machine.layers, machine.edges, machine.constraints, machine.radius)
        self.given = padded(machine, given.to(machine.like))

    def sample_even(self, inputs: Signals, rng: RandomStream) -> Tensor:
        return torch.where(self.given.isnan(), super().sample_even(inputs, rng), self.given)
