"""The element-wise work of spike-and-slab units, fused. Arrays are [rows, N]; log α, μ are [N]."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import exp, f32, sigmoid
from rbmkit.kernels.jit import helper, is_native, prange, scalar, serial, threaded
from rbmkit.kernels.random import normal, normal_at

_COLUMNS_A_TASK = 128
_ROWS_A_TASK = 8
_DRAWS_AT_ONCE = 16  # A whole number of vectors, since a scalar tail would cost more than spares.
_LEAST_LENGTH = 1e-12
_NO_BIAS = np.empty(0, np.float32)


@helper
def _variances(log_alpha: Any) -> Any:
    out = np.empty_like(log_alpha)
    for j in range(len(out)):
        out[j] = exp(-log_alpha[j])
    return out


@scalar
def _drive_at(u: Any, extra: Any, variance: Any, mu: Any) -> Any:
    return u * (f32(0.5) * u * variance + mu) + extra


@helper
def _drive_row(u: Any, extra: Any, variance: Any, mu: Any, bias: Any, out: Any) -> None:
    if len(bias):
        for j in range(len(out)):
            out[j] = sigmoid(_drive_at(u[j], extra[j], variance[j], mu[j]) + bias[j])
    else:
        for j in range(len(out)):
            out[j] = _drive_at(u[j], extra[j], variance[j], mu[j])


@threaded
def _drive(u: Any, extra: Any, log_alpha: Any, mu: Any, bias: Any, out: Any) -> None:
    variance = _variances(log_alpha)
    for row in prange(len(out)):
        _drive_row(u[row], extra[np.int64(row) % len(extra)], variance, mu, bias, out[row])


def _native_drive(
    u: Tensor, extra: Tensor | None, log_alpha: Tensor, mu: Tensor, bias: Any
) -> Tensor:
    values = u.contiguous().numpy()
    out = np.empty_like(values)
    added = np.zeros_like(values[:1]) if extra is None else extra.contiguous().numpy()
    work = (28 if len(bias) else 8) * out.size
    _drive(work, values, added, log_alpha.numpy(), mu.numpy(), bias, out)
    return torch.from_numpy(out)


def drive(u: Tensor, extra: Tensor | None, log_alpha: Tensor, mu: Tensor) -> Tensor:
    """u²/(2α) + μu + extra: the spikes' logits less their bias."""
    if is_native(u):
        return _native_drive(u, extra, log_alpha, mu, _NO_BIAS)
    own = u * (0.5 * u / log_alpha.exp() + mu)
    return own if extra is None else own + extra


def independent_mean(
    u: Tensor, extra: Tensor | None, log_alpha: Tensor, mu: Tensor, bias: Tensor
) -> Tensor:
    """sigmoid(``drive`` + bias), in one pass."""
    if is_native(u):
        return _native_drive(u, extra, log_alpha, mu, bias.numpy())
    return torch.sigmoid(drive(u, extra, log_alpha, mu) + bias)


@helper
def _sample_rows(u: Any, spikes: Any, variance: Any, mu: Any, counters: Any, out: Any) -> None:
    """Noise is drawn only for the spikes that are on, which are few."""
    on = np.zeros(len(mu) + _DRAWS_AT_ONCE, np.uint64)
    noise = np.empty(len(on), np.float32)
    for row in range(len(out)):
        own, target, counter, count = spikes[row], out[row], np.uint64(counters[row]), np.uint64(0)
        for j in range(len(own)):
            on[count], target[j] = j, 0
            count += np.uint64(own[j] != 0)
        for at in range(-(-np.int64(count) // _DRAWS_AT_ONCE) * _DRAWS_AT_ONCE):
            noise[at] = normal_at(counter + on[at])
        for at in range(np.int64(count)):
            unit = on[at]
            spread = variance[unit]
            target[unit] = u[row, unit] * spread + mu[unit] + noise[at] * np.sqrt(spread)


@threaded
def _sample(u: Any, spikes: Any, log_alpha: Any, mu: Any, counters: Any, out: Any) -> None:
    variance = _variances(log_alpha)
    for task in prange((len(out) + _ROWS_A_TASK - 1) // _ROWS_A_TASK):
        own = slice(np.int64(task) * _ROWS_A_TASK, (np.int64(task) + 1) * _ROWS_A_TASK)
        _sample_rows(u[own], spikes[own], variance, mu, counters[own], out[own])


def sample_slabs(
    u: Tensor, spikes: Tensor, log_alpha: Tensor, mu: Tensor, counters: Tensor
) -> Tensor:
    """s·h with s ~ N(u/α + μ, 1/α), for 0/1 ``spikes`` h."""
    if not is_native(u):
        alpha = log_alpha.exp()
        return spikes * ((u + normal(counters, u.shape[1]) * alpha.sqrt()) / alpha + mu)
    values, on = u.contiguous().numpy(), spikes.contiguous().numpy()
    out = np.empty_like(values)
    _sample(15 * out.size, values, on, log_alpha.numpy(), mu.numpy(), counters.numpy(), out)
    return torch.from_numpy(out)


@helper
def _moments_of_columns(
    u: Any, p: Any, weights: Any, log_alpha: Any, mu: Any, own: Any, outputs: Any
) -> None:
    slabs, spikes, sums = outputs
    variance, mean = _variances(log_alpha[own]), mu[own]
    zeroth, linear, square = sums[0, own], sums[1, own], sums[2, own]
    for row in range(len(u)):
        u_row, p_row, weight = u[row, own], p[row, own], weights[row]
        slab_row, spike_row = slabs[row, own], spikes[row, own]
        for j in range(len(u_row)):
            spike_row[j] = weight * p_row[j]
            slab_row[j] = weight * p_row[j] * (u_row[j] * variance[j] + mean[j])
        for j in range(len(u_row)):
            zeroth[j] += spike_row[j]
            linear[j] += spike_row[j] * u_row[j]
            square[j] += spike_row[j] * u_row[j] * u_row[j]
    for j in range(len(square)):
        square[j] *= f32(-0.5) * variance[j]


@threaded
def _moments(
    u: Any, p: Any, weights: Any, log_alpha: Any, mu: Any, slabs: Any, spikes: Any, sums: Any
) -> None:
    width = max(_COLUMNS_A_TASK, len(mu) // _COLUMNS_A_TASK // 16 * _COLUMNS_A_TASK)
    for task in prange((len(mu) + width - 1) // width):
        own = slice(np.int64(task) * width, (np.int64(task) + 1) * width)
        _moments_of_columns(u, p, weights, log_alpha, mu, own, (slabs, spikes, sums))


def weighted_moments(
    u: Tensor, p: Tensor, weights: Tensor, log_alpha: Tensor, mu: Tensor
) -> list[Tensor]:
    """For row weights w: w·E[s h], w·p, and the column sums of w·p, w·p·u and -w·p·u²/(2α)."""
    if not is_native(u):
        spikes, alpha = weights[:, None] * p, log_alpha.exp()
        square = (spikes * u * u).sum(0) / (-2 * alpha)
        return [spikes * (u / alpha + mu), spikes, spikes.sum(0), (spikes * u).sum(0), square]
    inputs = [tensor.contiguous().numpy() for tensor in (u, p, weights, log_alpha, mu)]
    outputs = np.empty_like(inputs[0]), np.empty_like(inputs[0])
    sums = np.zeros((3, u.shape[1]), np.float32)
    _moments(12 * inputs[0].size, *inputs, *outputs, sums)
    return [torch.from_numpy(array) for array in (*outputs, *sums)]


@serial
def _fix_gauge(weights: Any, log_alpha: Any, mu: Any) -> None:
    n_filters = weights.shape[1]
    lengths = np.zeros(n_filters, np.float32)
    for i in range(len(weights)):
        for j in range(n_filters):
            lengths[j] += weights[i, j] * weights[i, j]
    lengths = np.maximum(np.sqrt(lengths), f32(_LEAST_LENGTH))
    logs = np.log(lengths)
    for i in range(len(weights)):
        for j in range(n_filters):
            weights[i, j] /= lengths[j]
    for first in range(0, len(mu), n_filters):
        for j in range(n_filters):
            mu[first + j] *= lengths[j]
            log_alpha[first + j] -= f32(2.0) * logs[j]


def fix_gauge(weights: Tensor, log_alpha: Tensor, mu: Tensor) -> None:
    """(W, μ, α) → (W/c, cμ, α/c²) in place, with c = ‖W‖. That leaves p(v, h) as it is.

    W is [D, filters], and the units are laid out as [positions, filters].
    """
    if is_native(weights):
        _fix_gauge(weights.numpy(), log_alpha.numpy(), mu.numpy())
        return
    lengths = weights.square().sum(0).sqrt_().clamp_(min=_LEAST_LENGTH)
    weights.div_(lengths)
    mu.view(-1, len(lengths)).mul_(lengths)
    log_alpha.view(-1, len(lengths)).sub_(lengths.log_(), alpha=2)
