"""Real visible units with a learned diagonal precision."""

import math

import torch
from torch import Tensor

from rbmkit.kernels import gaussian
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.layers.base import VisibleUnits
from rbmkit.machine.signals import Field, Parameters

# In units of each column's own variance. Without a floor, a constant or duplicated column has an
# unbounded likelihood.
MIN_VARIANCE = 0.01
_LOG_2PI = math.log(2 * math.pi)


class GaussianVisible(VisibleUnits):
    """v | field ~ N((a + field.linear) / P, 1 / P), with P = Λ + field.quadratic."""

    def __init__(self, bias: Tensor) -> None:
        super().__init__(bias)
        self.log_precision = torch.zeros_like(bias)

    def precision(self) -> Tensor:
        return self.log_precision.exp()

    def _total_precision(self, field: Field) -> Tensor:
        return self.precision() if field.quadratic is None else self.precision() + field.quadratic

    def mean(self, field: Field) -> Tensor:
        return (field.linear + self.bias) / self._total_precision(field)

    def sample(self, field: Field, stream: RandomStream) -> Tensor:
        counters = stream.counters(field.linear.shape[0])
        return gaussian.sample(field.linear, self.bias, self._total_precision(field), counters)

    def log_partition(self, field: Field) -> Tensor:
        precision = self._total_precision(field)
        exponent = (field.linear + self.bias).square() / precision
        return 0.5 * (exponent + _LOG_2PI - precision.log()).sum(1)

    def log_marginal(self, v: Tensor) -> Tensor:
        exponent = (v - self.bias / self.precision()).square() * self.precision()
        return 0.5 * (self.log_precision - _LOG_2PI - exponent).nansum(1)

    def match(self, mean: Tensor, variance: Tensor, n_rows: float) -> None:
        self.log_precision.copy_(-variance.clamp_min(MIN_VARIANCE).log())
        self.bias.copy_(mean * self.precision())

    def parameters(self) -> Parameters:
        return {"log_precision": self.log_precision}

    def gradient(self, v: Tensor, weights: Tensor) -> Parameters:
        return {"log_precision": (weights @ v.square()).mul_(self.precision()).mul_(-0.5)}

    def project(self, weights: Tensor, hidden_bias: Tensor) -> None:
        self.log_precision.clamp_(max=-math.log(MIN_VARIANCE))
