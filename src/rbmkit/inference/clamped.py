"""Gibbs sampling of the missing (NaN) entries of rows, with the observed ones held."""

import zlib
from functools import partial

import torch
from torch import Tensor

from rbmkit.inference import enumerated
from rbmkit.inference.fused import Fused
from rbmkit.inference.posterior import Expectations, Posterior, hidden_means, padded
from rbmkit.kernels import replay
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine

_BURN_IN = 25
_REPLICAS = 4


def replicated(rows: Tensor, n_replicas: int, seed: int) -> tuple[Tensor, RandomStream]:
    """The rows repeated [replicas · rows, D], and a stream keyed by what each row holds.

    So a row's draws do not depend on which rows come with it, or in what order.
    """
    canonical = (rows.cpu().double().nan_to_num(torch.inf) + 0.0).numpy()
    hashes = torch.tensor([zlib.crc32(row.tobytes()) for row in canonical], dtype=torch.int64)
    keys = (torch.arange(n_replicas)[:, None] * 2**32 + hashes).flatten()
    return rows.repeat(n_replicas, 1), RandomStream(seed, rows.device, keys.to(rows.device))


def draw_missing(
    machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, rng: RandomStream
) -> Tensor:
    """Rows of the even side, completed by clamped sweeps that begin with the values ``start``."""
    if fused := Fused.of(machine):
        return fused.run(rows, start, n_sweeps, 0, rng)[0]
    return _swept(machine, rows, start, n_sweeps, rng)


def _swept(
    machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, rng: RandomStream
) -> Tensor:
    rows = padded(machine, rows)
    free = rows.isnan()
    return machine.sweep(torch.where(free, start, rows), rng, free=free, n_sweeps=n_sweeps)


def expectations(
    machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, seed: int
) -> Expectations:
    """Means given each row's observed entries: exact if it has few gaps, and otherwise sampled."""
    widths = rows.shape[1], sum(machine.value_sizes), machine.n_hidden
    found = Expectations(*(rows.new_empty(len(rows), width) for width in widths))
    is_few = enumerated.has_few_gaps(machine, rows)
    for chosen, method in (
        (is_few, enumerated.expectations),
        (~is_few, partial(sampled_expectations, start=start, n_sweeps=n_sweeps, seed=seed)),
    ):
        if chosen.any():
            for whole, part in zip(found, method(machine, rows[chosen]), strict=True):
                whole[chosen] = part
    return found


def sampled_expectations(
    machine: Machine, rows: Tensor, start: Tensor, n_sweeps: int, seed: int
) -> Expectations:
    """Average conditional means over ``n_sweeps`` sweeps of a few chains for each row."""
    (copies, rng), n_burnt = replicated(rows, _REPLICAS, seed), max(_BURN_IN, n_sweeps // 2)
    if fused := Fused.of(machine):
        _, of_visible, of_hidden = fused.run(copies, start, n_burnt, n_sweeps, rng)
        totals = [of_visible, of_hidden, of_hidden]
    else:
        totals = _totals(
            machine, copies, _swept(machine, copies, start, n_burnt, rng), n_sweeps, rng
        )
    visible, value, activity = (t.view(_REPLICAS, len(rows), -1).mean(0) / n_sweeps for t in totals)
    return Expectations(torch.where(rows.isnan(), visible, rows), value, activity)


def _totals(
    machine: Machine, rows: Tensor, x: Tensor, n_sweeps: int, rng: RandomStream
) -> list[Tensor]:
    free, size = padded(machine, rows).isnan(), rows.shape[1]
    widths = size, sum(machine.value_sizes), machine.n_hidden
    totals = [x.new_zeros(len(x), width) for width in widths]

    def sweep() -> None:
        inputs = machine.up(x)
        for running, mean in zip(totals[1:], hidden_means(machine, x, inputs), strict=True):
            running += mean
        inputs = machine.down(machine.sample_odd(inputs, rng))
        proposal = torch.where(free, machine.sample_even(inputs, rng), x)
        x.copy_(machine.accept(proposal, x, rng))
        # The proposal's mean is known, so only what the ball changed is left to chance.
        totals[0] += (
            machine.visible.activity(inputs[machine.visible_name]) + (x - proposal)[:, :size]
        )

    replay.repeat(sweep, n_sweeps, x.device)
    return totals


class Clamped(Posterior):
    """Draws each row's gaps by ``n_sweeps`` sweeps, and leaves the rest to ``complete``."""

    def __init__(self, complete: Posterior, n_sweeps: int) -> None:
        super().__init__(complete.machine, complete.moments)
        self.complete, self.n_sweeps = complete, n_sweeps

    def infer(self, v: Tensor, rng: RandomStream) -> Tensor:
        start = self.moments.even_mean(self.machine)
        x = draw_missing(self.machine, v, start, self.n_sweeps, rng)
        return self.complete.infer(x[:, : v.shape[1]], rng)
