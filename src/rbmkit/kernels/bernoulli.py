"""Independent 0/1 units with logits ``field + bias``, for a field [rows, N] and a bias [N]."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import f32, sigmoid, softplus
from rbmkit.kernels.jit import helper, is_native, prange, serial, threaded
from rbmkit.kernels.random import uniform, uniform_at

_WORK = 20  # Simple operations for each unit.


@helper
def mean_row(field: Any, bias: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = sigmoid(field[j] + bias[j])


@threaded
def _mean(field: Any, bias: Any, out: Any) -> None:
    for row in prange(len(out)):
        mean_row(field[row], bias, out[row])


@helper
def sample_row(field: Any, bias: Any, counter: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = f32(uniform_at(counter + j) < sigmoid(field[j] + bias[j]))


@threaded
def _sample(field: Any, bias: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        sample_row(field[row], bias, counters[row], out[row])


@helper
def _log_partition_row(field: Any, bias: Any) -> Any:
    total = f32(0.0)
    for j in range(len(field)):
        total += softplus(field[j] + bias[j])
    return total


@threaded
def _log_partition(field: Any, bias: Any, out: Any) -> None:
    for row in prange(len(out)):
        out[row] = _log_partition_row(field[row], bias)


@serial
def weigh(p: Any, weights: Any, out: Any, sums: Any) -> None:
    for row in range(len(out)):
        for j in range(len(sums)):
            out[row, j] = weights[row] * p[row, j]
            sums[j] += out[row, j]


def weighted(p: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of means times its weight, and the column sums of that."""
    if not is_native(p):
        product = p * weights[:, None]
        return product, product.sum(0)
    values = p.contiguous().numpy()
    out, sums = np.empty_like(values), np.zeros(values.shape[1], np.float32)
    weigh(values, weights.contiguous().numpy(), out, sums)
    return torch.from_numpy(out), torch.from_numpy(sums)


def mean(field: Tensor, bias: Tensor) -> Tensor:
    if not is_native(field):
        return torch.sigmoid(field + bias)
    values = field.contiguous().numpy()
    out = np.empty_like(values)
    _mean(_WORK * out.size, values, bias.numpy(), out)
    return torch.from_numpy(out)


def sample(field: Tensor, bias: Tensor, counters: Tensor) -> Tensor:
    if not is_native(field):
        return (uniform(counters, field.shape[1]) < mean(field, bias)).to(field.dtype)
    values = field.contiguous().numpy()
    out = np.empty_like(values)
    _sample(2 * _WORK * out.size, values, bias.numpy(), counters.numpy(), out)
    return torch.from_numpy(out)


def log_partition(field: Tensor, bias: Tensor) -> Tensor:
    """Σ_j softplus(logit_j) for each row."""
    if not is_native(field):
        return -torch.nn.functional.logsigmoid(-(field + bias)).sum(1)
    values = field.contiguous().numpy()
    out = np.empty(len(values), np.float32)
    _log_partition(_WORK * values.size, values, bias.numpy(), out)
    return torch.from_numpy(out)
