"""Annealed importance sampling (Neal, 2001) over any ladder, in either direction."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rbmkit.inference.clamped import replicated
from rbmkit.inference.posterior import padded
from rbmkit.kernels.random import RandomStream
from rbmkit.sampling.ladder import Ladder
from rbmkit.sampling.population import at_quantiles
from rbmkit.sampling.temperatures import Temperatures, TemperedMachine


class Estimate(NamedTuple):
    value: float
    stderr: float


def _log_mean(log_weights: Tensor) -> Estimate:
    weights = torch.softmax(log_weights, 0) * len(log_weights)
    value = log_weights.logsumexp(0) - math.log(len(log_weights))
    return Estimate(float(value), float(weights.std() / math.sqrt(len(weights))))


def forward(ladder: Ladder, n_chains: int, rng: RandomStream) -> tuple[Estimate, Tensor]:
    """log Z by annealing up from the base, and the chains' ends resampled by their weights."""
    start = ladder.draw_base(n_chains, rng)
    log_weights, ends = ladder.walk(start, range(len(ladder))[::-1], rng)
    ratio = _log_mean(log_weights)
    quantiles = (torch.arange(n_chains, device=ends.device) + rng.uniform(1, 1)[0]) / n_chains
    chosen = at_quantiles(torch.softmax(log_weights, 0), quantiles)
    value = float(ladder.base_log_partition()) + ratio.value
    return Estimate(value, ratio.stderr), ends[chosen]


def reverse(ladder: Ladder, samples: Tensor, rng: RandomStream) -> Estimate:
    """log Z by annealing down from rows that stand for samples of the machine."""
    ratio = _log_mean(ladder.walk(samples, range(len(ladder)), rng)[0])
    return Estimate(float(ladder.base_log_partition()) - ratio.value, ratio.stderr)


def marginal_free_energy(
    tempered: TemperedMachine, rows: Tensor, n_replicas: int, n_steps: int
) -> Tensor:
    """-log Σ exp(-F) over each row's missing (NaN) entries, by annealing them alone."""
    ladder = Temperatures.for_annealing(tempered, n_steps)
    copies, rng = replicated(padded(tempered.machine, rows), n_replicas, seed=0)
    free = copies.isnan()
    start = torch.where(free, ladder.draw_base(len(copies), rng), copies)
    log_weights = ladder.walk(start, range(len(ladder))[::-1], rng, free)[0]
    ratio = log_weights.view(n_replicas, -1).logsumexp(0) - math.log(n_replicas)
    return -(ladder.base_log_partition() + tempered.base_log_marginal(rows) + ratio)
