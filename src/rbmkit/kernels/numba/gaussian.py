"""Gaussian draws from natural parameters, and the Metropolis step that keeps them in a ball."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.numba.fastmath import exp, f32
from rbmkit.kernels.numba.jit import helper, prange, serial, threaded
from rbmkit.kernels.numba.random import normal_at, uniform_at
from rbmkit.kernels.torch import gaussian as twin


@helper
def _sample_row(field: Any, bias: Any, precision: Any, counter: Any, out: Any) -> None:
    for j in range(len(out)):
        noise = normal_at(counter + j) * np.sqrt(precision[j])
        out[j] = (field[j] + bias[j] + noise) / precision[j]


@threaded
def _sample(field: Any, bias: Any, precision: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        source = np.int64(row) % len(precision)
        _sample_row(field[row], bias, precision[source], counters[row], out[row])


def sample(field: Tensor, bias: Tensor, precision: Tensor, counters: Tensor) -> Tensor:
    values = field.contiguous().numpy()
    out = np.empty(values.shape, np.float32)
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
    if v.is_contiguous():
        _pull_in(v.numpy(), f32(radius), f32(beyond))
    else:
        twin.pull_in(v, radius, beyond)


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
    if beta is not None:
        return twin.wall_step(proposal, previous, radius, counters, beta)
    new, old = proposal.contiguous().numpy(), previous.contiguous().numpy()
    out = np.empty_like(new)
    _wall_step(new, old, f32(radius**2), counters.numpy(), out)
    return torch.from_numpy(out)
