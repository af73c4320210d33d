"""Annealed importance sampling (Neal, 2001) along the tempering path, in either direction."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.sampling.clamped import replicated
from rbmkit.sampling.path import Path


class Estimate(NamedTuple):
    value: float
    stderr: float


def _betas(path: Path, n_steps: int) -> Tensor:
    """Steps shrink towards β = 1, where chains mix worst."""
    t = torch.linspace(0, 1, n_steps + 1, dtype=path.machine.dtype, device=path.machine.device)
    return (t * (1.6 - 0.6 * t)).clamp(max=1).view(-1, 1, 1)


def _walk(
    path: Path, v: Tensor, betas: Tensor, stream: RandomStream, free: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Carry rows drawn at the first β through the rest: their log weights, and where they end."""
    log_weights = torch.zeros(len(v), dtype=torch.float64, device=v.device)
    for step in range(1, len(betas)):
        fields = path.machine.up(v)
        log_weights += path.log_ratio(v, fields, betas[step - 1], betas[step])
        v = path.sweep(v, fields, betas[step], stream, free)
    return log_weights, v


def _log_mean(log_weights: Tensor) -> Estimate:
    weights = torch.softmax(log_weights, 0) * len(log_weights)
    value = log_weights.logsumexp(0) - math.log(len(log_weights))
    return Estimate(float(value), float(weights.std() / math.sqrt(len(weights))))


def forward(
    path: Path, n_chains: int, n_steps: int, stream: RandomStream
) -> tuple[Estimate, Tensor]:
    """log Z by annealing up from the base, and the chains' ends resampled by their weights."""
    log_weights, ends = _walk(path, path.draw_base(n_chains, stream), _betas(path, n_steps), stream)
    ratio = _log_mean(log_weights)
    quantiles = (torch.arange(n_chains, device=ends.device) + stream.uniform(1, 1)[0]) / n_chains
    chosen = torch.searchsorted(torch.softmax(log_weights, 0).cumsum(0), quantiles.double())
    value = float(path.base_log_partition()) + ratio.value
    return Estimate(value, ratio.stderr), ends[chosen.clamp(max=n_chains - 1)]


def reverse(path: Path, samples: Tensor, n_steps: int, stream: RandomStream) -> Estimate:
    """log Z by annealing down from rows that stand for samples of the machine."""
    ratio = _log_mean(_walk(path, samples, _betas(path, n_steps).flip(0), stream)[0])
    return Estimate(float(path.base_log_partition()) - ratio.value, ratio.stderr)


def marginal_free_energy(path: Path, rows: Tensor, n_replicas: int, n_steps: int) -> Tensor:
    """-log Σ exp(-F) over each row's missing (NaN) entries, by annealing them alone."""
    copies, stream = replicated(rows, n_replicas, seed=0)
    free = copies.isnan()
    start = torch.where(free, path.draw_base(len(copies), stream), copies)
    log_weights = _walk(path, start, _betas(path, n_steps), stream, free)[0]
    ratio = log_weights.view(n_replicas, -1).logsumexp(0) - math.log(n_replicas)
    return -(path.base_log_partition() + path.base.log_marginal(rows) + ratio)
