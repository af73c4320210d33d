"""Softmax over consecutive blocks of a row: one block for each categorical column."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import categorical as numba_kernels
from rbmkit.kernels.torch import categorical as twins

_sample = dispatch(twins.sample, numba_kernels.sample)


class Blocks:
    """The partition of a row into blocks of the given sizes."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.count = len(sizes)
        self.sizes = torch.tensor(sizes, device=device)
        self.starts = torch.tensor(np.cumsum([0, *sizes]), device=device)
        self.owner = torch.tensor(np.repeat(np.arange(self.count), sizes), device=device)

    def sum(self, values: Tensor, dim: int = 1) -> Tensor:
        return twins.block_sums(values, self.owner, self.count, dim)

    def log_partitions(self, logits: Tensor) -> Tensor:
        """The log-sum-exp of each block, [rows, blocks]."""
        return twins.log_partitions(logits, self.owner, self.count)

    def softmax(self, logits: Tensor) -> Tensor:
        return twins.softmax(logits, self.owner, self.count)

    def sample(self, logits: Tensor, counters: Tensor) -> Tensor:
        """One-hot draws, by inverting each block's distribution function."""
        return _sample(logits, self.starts, self.owner, counters)
