"""Gates: the joint distribution of binary units given their logits, ``drive + bias``."""

import math

import torch
from torch import Tensor

from rbmkit import cardinality
from rbmkit.kernels import bernoulli
from rbmkit.kernels import cardinality as cardinality_kernels
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.signals import Parameters


class Gate:
    """Independent units. Subclasses weigh each state by a potential ψ on its count."""

    is_independent = True
    is_learned = False

    def mean(self, drive: Tensor, bias: Tensor) -> Tensor:
        return bernoulli.mean(drive, bias)

    def sample(self, drive: Tensor, bias: Tensor, stream: RandomStream) -> Tensor:
        return bernoulli.sample(drive, bias, stream.counters(drive.shape[0]))

    def log_partition(self, drive: Tensor, bias: Tensor) -> Tensor:
        return bernoulli.log_partition(drive, bias)

    def log_weight(self, h: Tensor) -> Tensor:
        """log ψ for each row of 0/1 states."""
        return h.new_zeros(len(h))

    def max_count(self, n_units: int) -> int:
        """The most units that can be on at once."""
        return n_units

    def parameters(self) -> Parameters:
        return {}

    def gradient(self, drive: Tensor, bias: Tensor, weights: Tensor) -> Parameters:
        return {}


class CountLimit(Gate):
    """From ``min_count`` to ``k`` units are on in each of ``n_groups`` consecutive groups."""

    is_independent = False

    def __init__(self, min_count: int, k: int, n_groups: int = 1) -> None:
        self.min_count, self.k, self.n_groups = min_count, k, n_groups

    def _by_group(self, values: Tensor) -> Tensor:
        """[rows, N] as [rows · groups, N / groups]."""
        return values.reshape(-1, values.shape[1] // self.n_groups)

    def _counters(self, n_rows: int, stream: RandomStream) -> Tensor:
        if self.n_groups == 1:
            return stream.counters(n_rows)
        return torch.stack([stream.counters(n_rows) for _ in range(self.n_groups)], 1).flatten()

    def _sum_groups(self, values: Tensor) -> Tensor:
        return values if self.n_groups == 1 else values.view(-1, self.n_groups).sum(1)

    def mean(self, drive: Tensor, bias: Tensor) -> Tensor:
        logits = self._by_group(drive + bias)
        return cardinality_kernels.marginals(logits, self.min_count, self.k).view_as(drive)

    def sample(self, drive: Tensor, bias: Tensor, stream: RandomStream) -> Tensor:
        logits, counters = self._by_group(drive + bias), self._counters(drive.shape[0], stream)
        return cardinality_kernels.sample(logits, self.min_count, self.k, counters).view_as(drive)

    def log_partition(self, drive: Tensor, bias: Tensor) -> Tensor:
        logits = self._by_group(drive + bias)
        return self._sum_groups(cardinality_kernels.log_partition(logits, self.min_count, self.k))

    def log_weight(self, h: Tensor) -> Tensor:
        counts = self._by_group(h).sum(1)
        forbidden = (counts < self.min_count) | (counts > self.k)
        return self._sum_groups(torch.zeros_like(counts).masked_fill(forbidden, -math.inf))

    def max_count(self, n_units: int) -> int:
        return self.k * self.n_groups


class CountPotential(CountLimit):
    """Each group's count c has weight ψ(c) = exp(``log_potential[c]``) within the hard limits."""

    def __init__(
        self, log_potential: Tensor, min_count: int, n_groups: int, *, is_learned: bool
    ) -> None:
        super().__init__(min_count, len(log_potential) - 1, n_groups)
        self.log_potential, self.is_learned = log_potential, is_learned
        self._floor = torch.zeros_like(log_potential)
        self._floor[:min_count] = -math.inf

    def bounded(self) -> Tensor:
        """log ψ with the counts below ``min_count`` forbidden."""
        return self.log_potential + self._floor

    def mean(self, drive: Tensor, bias: Tensor) -> Tensor:
        logits = self._by_group(drive + bias)
        marginals = cardinality.marginals(logits, log_potential=self.bounded(), validate=False)
        return marginals.view_as(drive)

    def sample(self, drive: Tensor, bias: Tensor, stream: RandomStream) -> Tensor:
        logits, counters = self._by_group(drive + bias), self._counters(drive.shape[0], stream)
        drawn = cardinality_kernels.sample_with_potential(logits, self.bounded(), counters)
        return drawn.view_as(drive)

    def log_partition(self, drive: Tensor, bias: Tensor) -> Tensor:
        logits = self._by_group(drive + bias)
        return self._sum_groups(
            cardinality.log_partition(logits, log_potential=self.bounded(), validate=False)
        )

    def log_weight(self, h: Tensor) -> Tensor:
        counts = self._by_group(h).sum(1).long().clamp(max=self.k)
        return super().log_weight(h) + self._sum_groups(self.log_potential[counts])

    def parameters(self) -> Parameters:
        return {"log_potential": self.log_potential} if self.is_learned else {}

    def gradient(self, drive: Tensor, bias: Tensor, weights: Tensor) -> Parameters:
        """The derivative of the log-partition by log ψ(c) is the probability of count c."""
        counts = cardinality.count_distribution(
            self._by_group(drive + bias), log_potential=self.bounded(), validate=False
        )
        by_row = counts[:, : self.k + 1].reshape(len(weights), self.n_groups, -1).sum(1)
        return {"log_potential": weights @ by_row}
