"""Gaussian draws from natural parameters, and the Metropolis step that keeps them in a ball."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import exp, f32
from rbmkit.kernels.jit import helper, is_native, prange, serial, threaded
from rbmkit.kernels.random import normal, normal_at, uniform, uniform_at


@helper
def _sample_row(field: Any, bias: Any, precision: Any, counter: Any, out: Any) -> None:
    for j in range(len(out)):
        noise = normal_at(counter + j) * np.sqrt(precision[j])
        out[j] = (field[j] + bias[j] + noise) / precision[j]


@threaded
def _sample(field: Any, bias: Any, precision: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        own = np.int64(row) % len(precision)
        _sample_row(field[row], bias, precision[own], counters[row], out[row])


def sample(field: Tensor, bias: Tensor, precision: Tensor, counters: Tensor) -> Tensor:
    """v ~ N((field + bias) / precision, 1 / precision). ``precision`` is [D] or [rows, D]."""
    if not is_native(field):
        return (field + bias + normal(counters, field.shape[1]) * precision.sqrt()) / precision
    values = field.contiguous().numpy()
    out = np.empty_like(values)
    precisions = np.atleast_2d(precision.contiguous().numpy())
    _sample(50 * out.size, values, bias.numpy(), precisions, counters.numpy(), out)
    return torch.from_numpy(out)


@helper
def _squared_norm(v: Any) -> Any:
    total = f32(0.0)
    for j in range(len(v)):
        total += v[j] * v[j]
    return total


@serial
def _pull_in(v: Any, radius: Any, beyond: Any) -> None:
    for row in range(len(v)):
        norm = np.sqrt(_squared_norm(v[row]))
        if norm > beyond:
            v[row] *= radius / norm


def pull_in(v: Tensor, radius: float, beyond: float) -> None:
    """Scale each row longer than ``beyond`` to length ``radius``, in place."""
    if is_native(v) and v.is_contiguous():
        _pull_in(v.numpy(), f32(radius), f32(beyond))
    else:
        norm = v.norm(dim=1, keepdim=True)
        v.mul_(torch.where(norm > beyond, radius / norm, 1.0))


def wall_energy(v: Tensor, radius: float) -> Tensor:
    """max(0, ‖v‖² - radius²)² for each row."""
    return (v.square().sum(1) - radius**2).clamp_min(0).square()


@helper
def _wall_energy_row(v: Any, squared_radius: Any) -> Any:
    excess = max(_squared_norm(v) - squared_radius, f32(0.0))
    return excess * excess


@serial
def _wall_step(proposal: Any, previous: Any, squared_radius: Any, counters: Any, out: Any) -> None:
    for row in range(len(out)):
        gain = _wall_energy_row(previous[row], squared_radius)
        gain -= _wall_energy_row(proposal[row], squared_radius)
        kept = proposal[row] if uniform_at(counters[row]) < exp(gain) else previous[row]
        for j in range(len(kept)):
            out[row, j] = kept[j]


def wall_step(
    proposal: Tensor, previous: Tensor, radius: float, counters: Tensor, beta: Tensor | None = None
) -> Tensor:
    """Take each proposed row with probability exp(β (wall(previous) - wall(proposal)))."""
    if beta is not None or not is_native(proposal):
        gain = (wall_energy(previous, radius) - wall_energy(proposal, radius))[:, None]
        gain = gain if beta is None else beta * gain
        return torch.where(uniform(counters, 1) < gain.exp(), proposal, previous)
    new, old = proposal.contiguous().numpy(), previous.contiguous().numpy()
    out = np.empty_like(new)
    _wall_step(new, old, f32(radius**2), counters.numpy(), out)
    return torch.from_numpy(out)
