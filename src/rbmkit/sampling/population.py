"""Population annealing: weighted rows that walk a ladder together, resampled on the way."""

import itertools
import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.sampling.clusters import Clusters
from rbmkit.sampling.ladder import Ladder

_LEAST_EFFECTIVE_SHARE = 0.5  # Resampling adds noise, so it waits until the weights are uneven.


def at_quantiles(shares: Tensor, quantiles: Tensor) -> Tensor:
    """The indices at which the running sum of ``shares`` passes each quantile."""
    found = torch.searchsorted(shares.cumsum(0), quantiles.to(shares).contiguous())
    return found.clamp(max=len(shares) - 1)


class Population(NamedTuple):
    """Rows that stand for one rung. The mean of their weights estimates its Z.

    ``founders`` numbers the first row that each descends from. No tensor is ever written into.
    """

    rows: Tensor
    log_weights: Tensor
    founders: Tensor

    @classmethod
    def of(cls, rows: Tensor, log_partition: float = 0.0) -> Self:
        """Independent rows of equal weight."""
        log_weights = rows.new_full((len(rows),), log_partition, dtype=torch.float64)
        return cls(rows, log_weights, torch.arange(len(rows), device=rows.device))

    @property
    def shares(self) -> Tensor:
        """The weights, summing to one."""
        return self.log_weights.softmax(0)

    @property
    def log_partition(self) -> float:
        """The estimate of log Z."""
        return float(self.log_weights.logsumexp(0)) - math.log(len(self.rows))

    @property
    def n_effective(self) -> float:
        """How many independent rows it is worth, if the sweeps never mixed the families."""
        shares = self.shares
        families = torch.zeros_like(shares).index_add_(0, self.founders, shares)
        return 1 / float(families.square().sum())

    @property
    def stderr(self) -> float:
        """Of ``log_partition``, from how unevenly the families have grown."""
        return math.sqrt(max(1 / self.n_effective - 1 / len(self.rows), 0))

    def draw(self, n_rows: int, rng: RandomStream) -> Tensor:
        """Rows of equal weight, in random order."""
        chosen = _systematic(self.shares, n_rows, rng)
        return self.rows[chosen[rng.uniform(1, n_rows)[0].argsort()]]

    def resampled(self, clusters: Clusters, rng: RandomStream) -> "Population":
        """As many rows, of equal weight within each cluster, and with the same log Z."""
        labels, order = clusters.labels(self.rows).sort(stable=True)
        boosts = clusters.log_boosts(labels, self.log_weights[order])[labels]
        chosen = _systematic((self.log_weights[order] + boosts).softmax(0), len(order), rng)
        log_weights = (-boosts[chosen]).log_softmax(0) + self.log_weights.logsumexp(0)
        return Population(self.rows[order[chosen]], log_weights, self.founders[order[chosen]])


def _systematic(shares: Tensor, n_rows: int, rng: RandomStream) -> Tensor:
    """Evenly spaced quantiles, so that any run of rows gets its share to within one draw."""
    places = torch.arange(n_rows, device=shares.device, dtype=shares.dtype)
    return at_quantiles(shares, (places + rng.uniform(1, 1)[0]) / n_rows)


def walk(
    ladder: Ladder, population: Population, rungs: range, clusters: Clusters, rng: RandomStream
) -> Population:
    """Carry a population from the first of ``rungs`` to the last, with a sweep on each."""
    labels = clusters.labels(population.rows)
    even = -clusters.log_boosts(labels, population.log_weights)[labels]
    for source, target in itertools.pairwise(rungs):
        n_effective = 1 / (population.log_weights - even).softmax(0).square().sum()
        if n_effective < _LEAST_EFFECTIVE_SHARE * len(even):
            population = population.resampled(clusters, rng)
            even = population.log_weights
        gain, rows = ladder.move(population.rows, source, target, rng)
        population = Population(rows, population.log_weights + gain, population.founders)
    return population


def climb(ladder: Ladder, n_rows: int, clusters: Clusters, rng: RandomStream) -> Population:
    """Fresh rows of the machine, and its log Z, from exact draws of the base."""
    start = Population.of(ladder.draw_base(n_rows, rng), float(ladder.base_log_partition()))
    return walk(ladder, start, range(len(ladder))[::-1], clusters, rng)
