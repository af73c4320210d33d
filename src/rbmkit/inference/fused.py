"""The fast way to sample gaps, for a machine with one dense layer of binary hidden units."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.inference.columns import Layout, is_plain_binary, layout_of
from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import gaps as kernels
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.couplings import Dense
from rbmkit.machine.layers.binned import unit_weights
from rbmkit.machine.layers.gaussian import MIN_VARIANCE, Gaussian
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments

_STEPS_A_GAP, _FEWEST_STEPS = 12, 40
_can_compile = dispatch(
    lambda like: False, lambda like: True, dtypes=(torch.float32, torch.float64)
)


def _single(values: Tensor) -> Any:
    return (
        values.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()
    )


class Fused:
    """Runs each row's chain in one kernel. It reads the parameters as they are when it is made."""

    def __init__(self, machine: Machine, layout: Layout) -> None:
        self.machine, self.layout = machine, layout
        (edge,), (hidden,) = machine.edges.values(), machine.hidden.values()
        parts: list[Any] = [part for part, *_ in parts_of(machine.visible)]
        assert hidden.linear_bias is not None
        self.weights = unit_weights(machine.visible, edge.weights)
        self.hidden_bias = hidden.linear_bias
        bias = torch.cat([part.bias for part in parts])
        precision = torch.cat(
            [p.precision() if isinstance(p, Gaussian) else torch.zeros_like(p.bias) for p in parts]
        )
        self.model = (*map(_single, (self.weights, bias, precision)), *layout)

    @classmethod
    def of(cls, machine: Machine) -> "Fused | None":
        """None for a machine that the kernels do not serve."""
        (edge, *more), layout = machine.edges.values(), layout_of(machine.visible)
        is_plain = not more and machine.radius is None and type(edge.coupling) is Dense
        if (
            layout
            and is_plain
            and _can_compile(machine.like)
            and is_plain_binary(machine.layers[edge.upper])
        ):
            return cls(machine, layout)
        return None

    def _fields(self, rows: Tensor) -> Any:
        return _single(rows.nan_to_num(0.0) @ self.weights + self.hidden_bias)

    def _counters(self, n_rows: int, n_sweeps: int, rng: RandomStream) -> Any:
        n_draws = 2 + int(self.layout.parts[-1])  # The hidden layer's, then each visible part's.
        drawn = [rng.counters(n_rows).numpy() for _ in range(n_sweeps * n_draws)]
        return np.array(drawn, np.int64).T.copy().reshape(n_rows, n_sweeps, n_draws)

    def run(
        self, rows: Tensor, start: Tensor, n_burnt: int, n_kept: int, rng: RandomStream
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The completed rows, and the sums over kept sweeps of E[v | h] and of E[h | v]."""
        x, fields = _single(rows), self._fields(rows)
        visible, hidden = np.zeros_like(x), np.zeros_like(fields)
        counters = self._counters(len(x), n_burnt + n_kept, rng)
        arguments = (
            x,
            fields,
            _single(start.expand_as(rows)),
            self.model,
            counters,
            n_burnt,
            visible,
            hidden,
        )
        kernels.chains(50 * fields.size * counters.shape[1], *arguments)
        drawn, *sums = (torch.from_numpy(array).to(rows) for array in (x, visible, hidden))
        return torch.where(rows.isnan(), drawn, rows), sums[0], sums[1]

    def log_weights(
        self, rows: Tensor, moments: Moments, most_steps: int, rng: RandomStream
    ) -> Tensor:
        """Annealed log weights, each an estimate of log Σ exp(-F) over its row's gaps."""
        starts, kinds, *_ = self.layout
        kind = torch.from_numpy(kinds.repeat(np.diff(starts)))
        is_real, is_binary = kind == kernels.REAL, kind == kernels.BINARY
        mean, variance = moments.mean.to(rows), moments.variance.to(rows).clamp_min(MIN_VARIANCE)
        on, off = (share.clamp_min(0) + 0.5 / moments.n_rows for share in (mean, 1 - mean))
        totals = np.add.reduceat(on.numpy(), starts[:-1]).repeat(np.diff(starts))
        bias = (on / torch.where(is_binary, off, torch.from_numpy(totals))).log()
        bias, precision = torch.where(is_real, mean / variance, bias), is_real / variance
        of_real = 0.5 * (mean * bias + (2 * math.pi * variance).log())
        log_partitions = torch.where(
            is_real, of_real, is_binary * torch.nn.functional.softplus(bias)
        )

        x, fields, out = _single(rows), self._fields(rows), np.empty(len(rows))
        n_gaps = np.isnan(x[:, starts[:-1]]).sum(1)
        n_steps = np.minimum(np.maximum(_STEPS_A_GAP * n_gaps, _FEWEST_STEPS), most_steps)
        base, counters = (
            (_single(bias), _single(precision)),
            self._counters(len(x), most_steps, rng),
        )
        work = 100 * fields.size * most_steps
        kernels.anneal(work, x, fields, _single(mean), self.model, base, counters, n_steps, out)
        known = rows.isnan().to(rows) @ log_partitions - self.machine.visible.energy(
            rows.nan_to_num(0.0)
        )
        return known + torch.from_numpy(out).to(rows)
