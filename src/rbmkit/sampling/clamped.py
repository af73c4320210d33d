"""Gibbs sampling of the missing (NaN) entries of rows, with the observed ones held."""

import zlib
from typing import NamedTuple

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine, side_by_side

_BURN_IN = 25
_REPLICAS = 4


class Posterior(NamedTuple):
    """Expectations given each row's observed entries."""

    visible: Tensor
    value: Tensor
    activity: Tensor


def replicated(rows: Tensor, n_replicas: int, seed: int) -> tuple[Tensor, RandomStream]:
    """The rows repeated [replicas · rows, D], and a stream keyed by what each row holds.

    So a row's draws do not depend on which rows come with it, or in what order.
    """
    canonical = (rows.double().nan_to_num(torch.inf) + 0.0).cpu().numpy()
    hashes = torch.tensor([zlib.crc32(row.tobytes()) for row in canonical], dtype=torch.int64)
    keys = (torch.arange(n_replicas)[:, None] * 2**32 + hashes).flatten()
    return rows.repeat(n_replicas, 1), RandomStream(seed, rows.device, keys.to(rows.device))


def draw_missing(
    machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, stream: RandomStream
) -> Tensor:
    """The rows completed by ``n_sweeps`` clamped sweeps, beginning with the values ``start``."""
    free = rows.isnan()
    v = torch.where(free, start, rows)
    for _ in range(n_sweeps):
        v = machine.sweep(v, stream, free=free)
    return v


def posterior(machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, seed: int) -> Posterior:
    """Average conditional means over ``n_sweeps`` sweeps of a few chains for each row."""
    copies, stream = replicated(rows, _REPLICAS, seed)
    free = copies.isnan()
    v = draw_missing(machine, copies, start, max(_BURN_IN, n_sweeps // 2), stream)
    totals = [v.new_zeros(len(v), width) for width in (v.shape[1], *[machine.n_hidden] * 2)]
    for _ in range(n_sweeps):
        fields = machine.up(v)
        expected = machine.expectations(fields)
        field = machine.down(machine.sample_hidden(fields, stream))
        proposal = torch.where(free, machine.visible.sample(field, stream), v)
        v = machine.accept(proposal, v, stream)
        # The proposal's mean is known, so only what the wall changed is left to chance.
        totals[0] += machine.visible.mean(field) + (v - proposal)
        totals[1] += side_by_side([state.value for state in expected])
        totals[2] += side_by_side([state.activity for state in expected])
    visible, value, activity = (t.view(_REPLICAS, len(rows), -1).mean(0) / n_sweeps for t in totals)
    return Posterior(torch.where(rows.isnan(), visible, rows), value, activity)
