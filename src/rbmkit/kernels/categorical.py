"""Softmax over consecutive blocks of a row: one block for each categorical column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import exp, f32
from rbmkit.kernels.jit import helper, is_native, prange, threaded
from rbmkit.kernels.random import uniform, uniform_at


@helper
def _sample_row(logits: Any, starts: Any, counter: Any, out: Any) -> None:
    for block in range(len(starts) - 1):
        own, shifted = (
            logits[starts[block] : starts[block + 1]],
            out[starts[block] : starts[block + 1]],
        )
        top = own[0]
        for j in range(len(own)):
            top = max(top, own[j])
        for j in range(len(own)):
            shifted[j] = own[j] - top
    for j in range(len(out)):
        out[j] = exp(out[j])
    for block in range(len(starts) - 1):
        odds = out[starts[block] : starts[block + 1]]
        total = f32(0.0)
        for j in range(len(odds)):
            total += odds[j]
        remaining = uniform_at(counter + block) * total
        chosen = 0
        for j in range(len(odds)):
            remaining -= odds[j]
            chosen += remaining > 0
            odds[j] = 0
        odds[min(chosen, len(odds) - 1)] = 1


@threaded
def _sample(logits: Any, starts: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        _sample_row(logits[row], starts, counters[row], out[row])


class Blocks:
    """The partition of a row into blocks of the given sizes."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.count = len(sizes)
        self.sizes = torch.tensor(sizes, device=device)
        self.starts = torch.tensor(np.cumsum([0, *sizes]), device=device)
        self.owner = torch.tensor(np.repeat(np.arange(self.count), sizes), device=device)

    def sum(self, values: Tensor, dim: int = 1) -> Tensor:
        shape = [*values.shape[:dim], self.count, *values.shape[dim + 1 :]]
        return values.new_zeros(shape).index_add_(dim, self.owner, values)

    def log_partitions(self, logits: Tensor) -> Tensor:
        """The log-sum-exp of each block, [rows, blocks]."""
        top = logits.new_zeros(len(logits), self.count).scatter_reduce_(
            1, self.owner.expand_as(logits), logits, "amax", include_self=False
        )
        return top + self.sum((logits - top.index_select(1, self.owner)).exp()).log()

    def softmax(self, logits: Tensor) -> Tensor:
        return (logits - self.log_partitions(logits).index_select(1, self.owner)).exp()

    def sample(self, logits: Tensor, counters: Tensor) -> Tensor:
        """One-hot draws, by inverting each block's distribution function."""
        if is_native(logits):
            values = logits.contiguous().numpy()
            out = np.empty_like(values)
            _sample(40 * out.size, values, self.starts.numpy(), counters.numpy(), out)
            return torch.from_numpy(out)
        first, last = self.starts[:-1], self.starts[1:] - 1
        running = self.softmax(logits).double().cumsum(1)
        thresholds = running.index_select(1, last) - 1 + uniform(counters, self.count)
        chosen = torch.searchsorted(running, thresholds).clamp(first, last)
        return torch.zeros_like(logits).scatter_(1, chosen, 1.0)
