"""Independent 0/1 units."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.numba.fastmath import f32, sigmoid
from rbmkit.kernels.numba.fastmath import softplus as softplus_of
from rbmkit.kernels.numba.jit import helper, prange, serial, threaded
from rbmkit.kernels.numba.random import fill_uniform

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
    fill_uniform(counter, out)
    for j in range(len(out)):
        out[j] = f32(out[j] < sigmoid(field[j] + bias[j]))


@threaded
def _sample(field: Any, bias: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        sample_row(field[row], bias, counters[row], out[row])


@helper
def _softplus_row(field: Any, bias: Any, out: Any) -> None:
    for j in range(len(out)):
        logit = field[j] + bias[j]  # Far below zero, the series would meet slow denormals.
        out[j] = softplus_of(f32(-40.0) if logit < f32(-40.0) else logit)


@threaded
def _softplus(field: Any, bias: Any, out: Any) -> None:
    for row in prange(len(out)):
        _softplus_row(field[row], bias, out[row])


@helper
def _log_partition_row(field: Any, bias: Any) -> Any:
    total = f32(0.0)
    for j in range(len(field)):
        total += softplus_of(field[j] + bias[j])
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
    values = p.contiguous().numpy()
    out, sums = np.empty(values.shape, np.float32), np.zeros(values.shape[1], np.float32)
    weigh(values, weights.contiguous().numpy(), out, sums)
    return torch.from_numpy(out), torch.from_numpy(sums)


def mean(field: Tensor, bias: Tensor) -> Tensor:
    values = field.contiguous().numpy()
    out = np.empty(values.shape, np.float32)
    _mean(_WORK * out.size, values, bias.numpy(), out)
    return torch.from_numpy(out)


def softplus(field: Tensor, bias: Tensor) -> Tensor:
    values = field.contiguous().numpy()
    out = np.empty(values.shape, np.float32)
    _softplus(_WORK * out.size, values, bias.numpy(), out)
    return torch.from_numpy(out)


def sample(field: Tensor, bias: Tensor, counters: Tensor) -> Tensor:
    values = field.contiguous().numpy()
    out = np.empty(values.shape, np.float32)
    _sample(2 * _WORK * out.size, values, bias.numpy(), counters.numpy(), out)
    return torch.from_numpy(out)


def log_partition(field: Tensor, bias: Tensor) -> Tensor:
    values = field.contiguous().numpy()
    out = np.empty(len(values), np.float32)
    _log_partition(_WORK * values.size, values, bias.numpy(), out)
    return torch.from_numpy(out)
