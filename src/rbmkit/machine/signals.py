"""What passes between the two sides of a machine. Every tensor has one row for each example."""

from typing import NamedTuple

import torch
from torch import Tensor

Parameters = dict[str, Tensor]


class Field(NamedTuple):
    """The input that one side receives from the other, a tensor for each channel.

    ``linear`` comes through W. ``quadratic`` comes through Φ: visible units add it to their
    precision, and hidden units to their logit.
    """

    linear: Tensor
    quadratic: Tensor | None = None

    def rows(self, index: slice | Tensor) -> "Field":
        return Field(self.linear[index], None if self.quadratic is None else self.quadratic[index])

    def columns(self, index: slice) -> "Field":
        quadratic = None if self.quadratic is None else self.quadratic[:, index]
        return Field(self.linear[:, index], quadratic)

    def above(self, other: "Field") -> "Field":
        """These rows, then the other's."""
        linear = torch.cat((self.linear, other.linear))
        if self.quadratic is None or other.quadratic is None:
            return Field(linear)
        return Field(linear, torch.cat((self.quadratic, other.quadratic)))

    def plus(self, other: "Field") -> "Field":
        if self.quadratic is None or other.quadratic is None:
            quadratic = other.quadratic if self.quadratic is None else self.quadratic
        else:
            quadratic = self.quadratic + other.quadratic
        return Field(self.linear + other.linear, quadratic)


class Hidden(NamedTuple):
    """A state of hidden units, or its expectation: ``value`` meets W and ``activity`` meets Φ.

    Binary units have h for both. Spike-and-slab units have s·h and h.
    """

    value: Tensor
    activity: Tensor
