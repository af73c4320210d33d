"""Binary units, on either side of the machine."""

import torch
from torch import Tensor

from rbmkit.kernels import bernoulli
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.layers.base import HiddenGradient, HiddenUnits, VisibleUnits
from rbmkit.machine.signals import Field, Hidden


class BernoulliVisible(VisibleUnits):
    """p(v_j = 1 | field) = sigmoid(a_j + field_j), with a = ``bias``."""

    def mean(self, field: Field) -> Tensor:
        return bernoulli.mean(field.linear, self.bias)

    def sample(self, field: Field, stream: RandomStream) -> Tensor:
        return bernoulli.sample(field.linear, self.bias, stream.counters(field.linear.shape[0]))

    def log_partition(self, field: Field) -> Tensor:
        return bernoulli.log_partition(field.linear, self.bias)

    def log_marginal(self, v: Tensor) -> Tensor:
        return (v * self.bias + torch.nn.functional.logsigmoid(-self.bias)).nansum(1)

    def match(self, mean: Tensor, variance: Tensor, n_rows: float) -> None:
        # Half a pseudo-count of each value keeps a constant column's bias finite.
        self.bias.copy_(torch.logit((mean * n_rows + 0.5) / (n_rows + 1)))


class BinaryHidden(HiddenUnits):
    """P(h | v) ∝ ψ(Σh) exp((b + field)·h), with b = ``bias`` and ψ from the gate."""

    is_binary = True

    def drive(self, field: Field) -> Tensor:
        return field.linear

    def expected_value(self, field: Field, activity: Tensor) -> Tensor:
        return activity

    def sample(self, field: Field, stream: RandomStream) -> Hidden:
        h = self.gate.sample(self.drive(field), self.bias, stream)
        return Hidden(h, h)

    def gradient(self, field: Field, activity: Tensor, weights: Tensor) -> HiddenGradient:
        weighted, total = bernoulli.weighted(activity, weights)
        gradient = {"bias": total}
        if self.gate.is_learned:
            gradient |= self.gate.gradient(self.drive(field), self.bias, weights)
        return HiddenGradient(gradient, Hidden(weighted, weighted))
