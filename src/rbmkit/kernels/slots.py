"""What the optimiser's kernels work on."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

EPSILON = 1e-8
# The entries of a clock, which is float64.
STEP, RATE, STEP_SIZE = range(3)


class Rule(NamedTuple):
    """With g = gradient - decay·θ, the moments are m ← β₁m + (1-β₁)g and s ← β₂s + (1-β₂)g².

    With r = ``scale`` times the clock's step size, θ then moves by r·m / (√s + ε), or by r·m
    where β₂ is 0, which stands for SGD.
    """

    scale: float
    decay: float
    beta1: float
    beta2: float


class _Slot(NamedTuple):
    parameter: Tensor
    first: Tensor
    second: Tensor


class Slot(_Slot):
    """A parameter θ with its moments m and s, all contiguous and of one shape."""

    # Views for the CPU's kernels are made once: a small update is mostly such conversions.
    @cached_property
    def arrays(self) -> list[Any]:
        return [tensor.detach().numpy() for tensor in self]

    @cached_property
    def flat(self) -> list[Any]:
        return [array.ravel() for array in self.arrays]


class _Centring(NamedTuple):
    offsets: tuple[Tensor, Tensor]
    biases: tuple[Tensor, Tensor]


class Centring(_Centring):
    """What turns a weight step into a step of W in the energy -(v - v̄)'W(h - h̄) - a'v - b'h.

    It holds the live offsets (v̄, h̄) and biases (a, b).
    """

    @cached_property
    def arrays(self) -> list[Any]:
        return [tensor.detach().numpy() for tensor in (*self.offsets, *self.biases)]


class Trio:
    """All that one optimiser step of a centred W and its two biases needs, in that order."""

    def __init__(
        self, slots: list[Slot], rules: list[Rule], centring: Centring, clock: Tensor
    ) -> None:
        self.slots, self.rules, self.centring, self.clock = slots, rules, centring, clock

    @cached_property
    def arrays(self) -> list[Any]:
        views = [array for slot in self.slots for array in slot.arrays]
        return [*views, *self.centring.arrays[:2], np.array(self.rules), self.clock.numpy()]
