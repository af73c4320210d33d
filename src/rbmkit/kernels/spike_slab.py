"""The element-wise work of spike-and-slab units, fused. Arrays are [rows, N]; α and μ are [N]."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import f32
from rbmkit.kernels.jit import helper, is_native, prange, threaded
from rbmkit.kernels.random import normal, normal_at

_COLUMNS_A_TASK = 128


@helper
def _drive_row(u: Any, extra: Any, alpha: Any, mu: Any, out: Any) -> None:
    for j in range(len(out)):
        out[j] = u[j] * (f32(0.5) * u[j] / alpha[j] + mu[j]) + extra[j]


@threaded
def _drive(u: Any, extra: Any, alpha: Any, mu: Any, out: Any) -> None:
    for row in prange(len(out)):
        _drive_row(u[row], extra[np.int64(row) % len(extra)], alpha, mu, out[row])


def drive(u: Tensor, extra: Tensor | None, alpha: Tensor, mu: Tensor) -> Tensor:
    """u²/(2α) + μu + extra: the spikes' logits less their bias."""
    if not is_native(u):
        own = u * (0.5 * u / alpha + mu)
        return own if extra is None else own + extra
    values = u.contiguous().numpy()
    out = np.empty_like(values)
    added = np.zeros_like(values[:1]) if extra is None else extra.contiguous().numpy()
    _drive(8 * out.size, values, added, alpha.numpy(), mu.numpy(), out)
    return torch.from_numpy(out)


@helper
def _sample_row(u: Any, spikes: Any, alpha: Any, mu: Any, counter: Any, out: Any) -> None:
    for j in range(len(out)):
        noise = normal_at(counter + j) * np.sqrt(alpha[j])
        out[j] = spikes[j] * ((u[j] + noise) / alpha[j] + mu[j])


@threaded
def _sample(u: Any, spikes: Any, alpha: Any, mu: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        _sample_row(u[row], spikes[row], alpha, mu, counters[row], out[row])


def sample_slabs(u: Tensor, spikes: Tensor, alpha: Tensor, mu: Tensor, counters: Tensor) -> Tensor:
    """s·h with s ~ N(u/α + μ, 1/α)."""
    if not is_native(u):
        return spikes * ((u + normal(counters, u.shape[1]) * alpha.sqrt()) / alpha + mu)
    values, on = u.contiguous().numpy(), spikes.contiguous().numpy()
    out = np.empty_like(values)
    _sample(50 * out.size, values, on, alpha.numpy(), mu.numpy(), counters.numpy(), out)
    return torch.from_numpy(out)


@helper
def _moments_of_columns(
    u: Any, p: Any, weights: Any, alpha: Any, mu: Any, first: Any, outputs: Any
) -> None:
    slabs, spikes, sums = outputs
    own = slice(first, first + _COLUMNS_A_TASK)
    variance, mean = f32(1.0) / alpha[own], mu[own]
    zeroth, linear, square = sums[0, own], sums[1, own], sums[2, own]
    for row in range(len(u)):
        u_row, p_row, slab_row, spike_row = (
            u[row, own],
            p[row, own],
            slabs[row, own],
            spikes[row, own],
        )
        weight = weights[row]
        for j in range(len(u_row)):
            spike_row[j] = weight * p_row[j]
            slab_row[j] = weight * p_row[j] * (u_row[j] * variance[j] + mean[j])
        for j in range(len(u_row)):
            zeroth[j] += spike_row[j]
            linear[j] += spike_row[j] * u_row[j]
            square[j] += spike_row[j] * u_row[j] * u_row[j]


@threaded
def _moments(
    u: Any, p: Any, weights: Any, alpha: Any, mu: Any, slabs: Any, spikes: Any, sums: Any
) -> None:
    for task in prange((len(mu) + _COLUMNS_A_TASK - 1) // _COLUMNS_A_TASK):
        first = np.int64(task) * _COLUMNS_A_TASK
        _moments_of_columns(u, p, weights, alpha, mu, first, (slabs, spikes, sums))


def weighted_moments(
    u: Tensor, p: Tensor, weights: Tensor, alpha: Tensor, mu: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For row weights w: w·E[s h], w·p, and the column sums of w·p·(1, u, u²) as [3, N]."""
    if not is_native(u):
        spikes = weights[:, None] * p
        sums = torch.stack([spikes.sum(0), (spikes * u).sum(0), (spikes * u * u).sum(0)])
        return spikes * (u / alpha + mu), spikes, sums
    inputs = [tensor.contiguous().numpy() for tensor in (u, p, weights, alpha, mu)]
    outputs = np.empty_like(inputs[0]), np.empty_like(inputs[0]), np.zeros((3, len(mu)), np.float32)
    _moments(12 * inputs[0].size, *inputs, *outputs)
    return torch.from_numpy(outputs[0]), torch.from_numpy(outputs[1]), torch.from_numpy(outputs[2])
