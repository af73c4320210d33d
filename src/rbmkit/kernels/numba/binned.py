"""Products with a block-diagonal basis."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.numba.jit import prange, threaded

DTYPES = torch.float32, torch.float64
K = 8  # Fixed, so that the loops over it unroll.


@threaded
def _statistics(x: Any, basis: Any, owner: Any, out: Any) -> None:
    for row in prange(len(out)):
        for j in range(x.shape[1]):
            if x[row, j] != 0:
                for k in range(K):
                    out[row, K * owner[j] + k] += x[row, j] * basis[k, j]


@threaded
def _logits(inputs: Any, basis: Any, starts: Any, out: Any) -> None:
    for row in prange(len(out)):
        for column in range(len(starts) - 1):
            for j in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                total = inputs[row, K * column] * basis[0, j]
                for k in range(1, K):
                    total += inputs[row, K * column + k] * basis[k, j]
                out[row, j] = total


def statistics(x: Tensor, basis: Tensor, starts: Tensor, owner: Tensor) -> Tensor:
    values = x.detach().contiguous().numpy()
    out = np.zeros((len(values), K * (len(starts) - 1)), values.dtype)
    _statistics(values.size, values, basis.numpy(), owner.numpy(), out)
    return torch.from_numpy(out)


def logits(inputs: Tensor, basis: Tensor, starts: Tensor, owner: Tensor) -> Tensor:
    values = inputs.detach().contiguous().numpy()
    out = np.empty((len(values), len(owner)), values.dtype)
    _logits(K * out.size, values, basis.numpy(), starts.numpy(), out)
    return torch.from_numpy(out)
