"""Softmax over blocks of a row. ``owner`` gives each unit's block, and ``starts`` their bounds."""

import torch
from torch import Tensor

from rbmkit.kernels.torch.random import uniform


def block_sums(values: Tensor, owner: Tensor, n_blocks: int, dim: int = 1) -> Tensor:
    shape = [*values.shape[:dim], n_blocks, *values.shape[dim + 1 :]]
    return values.new_zeros(shape).index_add_(dim, owner, values)


def log_partitions(logits: Tensor, owner: Tensor, n_blocks: int) -> Tensor:
    top = logits.new_zeros(len(logits), n_blocks).scatter_reduce_(
        1, owner.expand_as(logits), logits.detach(), "amax", include_self=False
    )
    return top + block_sums((logits - top.index_select(1, owner)).exp(), owner, n_blocks).log()


def softmax(logits: Tensor, owner: Tensor, n_blocks: int) -> Tensor:
    return (logits - log_partitions(logits, owner, n_blocks).index_select(1, owner)).exp()


def sample(logits: Tensor, starts: Tensor, owner: Tensor, counters: Tensor) -> Tensor:
    """One-hot draws, by inverting each block's distribution function."""
    first, last = starts[:-1], starts[1:] - 1
    # One running sum spans every block. In fixed point it loses no digits, and needs no float64.
    masses = (softmax(logits.detach(), owner, len(first)) * 2.0**40).long()
    running = masses.cumsum(1)
    below = (running - masses).index_select(1, first)
    totals = running.index_select(1, last) - below
    thresholds = below + (uniform(counters, len(first)) * totals).long()
    chosen = torch.searchsorted(running, thresholds).clamp(first, last)
    return torch.zeros_like(logits).scatter_(1, chosen, 1.0)
