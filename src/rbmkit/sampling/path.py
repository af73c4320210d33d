"""The path of distributions from independent units (β = 0) to a machine (β = 1).

The couplings and the wall are scaled by β, and biases and precisions move linearly from the
base's to the machine's. Annealing and tempering both walk it. β is a tensor [rows, 1] or [1, 1].
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine, side_by_side
from rbmkit.machine.signals import Field

_MIN_BASE_ACTIVITY = 0.01
_GUESSING_CHAINS, _GUESSING_SWEEPS = 500, 200


@dataclass
class Moments:
    """The mean and variance [D] of ``n_rows`` rows, and their hidden means [N]."""

    mean: Tensor
    variance: Tensor
    activity: Tensor
    n_rows: float

    def absorb(self, other: "Moments") -> None:
        """Pool in the mean and variance of more rows."""
        self.n_rows += other.n_rows
        share, gap = other.n_rows / self.n_rows, other.mean.to(self.mean) - self.mean
        self.variance.lerp_(other.variance.to(gap), share).add_(share * (1 - share) * gap.square())
        self.mean.add_(share * gap)


def guessed_moments(machine: Machine, stream: RandomStream) -> Moments:
    """Moments for a machine that came without data, from a short run of chains begun at noise."""
    v = (stream.uniform(_GUESSING_CHAINS, machine.visible.size) < 0.5).to(machine.dtype)
    for _ in range(_GUESSING_SWEEPS):
        v = machine.sweep(v, stream)
    activity = side_by_side(machine.activities(machine.up(v))).mean(0)
    return Moments(v.mean(0), v.var(0), activity, _GUESSING_CHAINS)


class Path:
    """The path for the machine's present parameters, from a base that has the given moments."""

    def __init__(self, machine: Machine, moments: Moments) -> None:
        self.machine = machine
        self.base = machine.visible.matched(moments.mean, moments.variance, moments.n_rows)
        logits = torch.logit(moments.activity.to(machine.visible.bias), eps=_MIN_BASE_ACTIVITY)
        sizes = [group.size for group in machine.groups]
        self._hidden_shifts = [
            base - group.units.bias
            for base, group in zip(logits.split(sizes), machine.groups, strict=True)
        ]
        self._bias_shift = self.base.bias - machine.visible.bias
        own, base = machine.visible.precision(), self.base.precision()
        self._precision_shift = None if own is None or base is None else base - own

    def beta(self, value: float) -> Tensor:
        return self.base.bias.new_full((1, 1), value)

    def draw_base(self, n_rows: int, stream: RandomStream) -> Tensor:
        return self.base.sample(self.base.no_field(n_rows), stream)

    def base_log_partition(self) -> Tensor:
        nothing = self.base.no_field(1)
        fields = self.tempered(self.machine.up(nothing.linear), self.beta(0))
        return self.base.log_partition(nothing) + self.machine.hidden_log_partition(fields)

    def tempered(self, fields: list[Field], beta: Tensor) -> list[Field]:
        """The machine's upward fields as they are at β."""
        result = []
        for group, field, shift in zip(
            self.machine.groups, fields, self._hidden_shifts, strict=True
        ):
            if group.units.is_binary:
                result.append(Field(torch.lerp(shift, field.linear, beta)))
            else:
                logit = _blend(shift, field.quadratic, beta, like=field.linear)
                result.append(Field(beta * field.linear, logit))
        return result

    def energy_gap(self, v: Tensor) -> Tensor:
        """The slope in β of the terms of the energy that hold no hidden unit."""
        return self.machine.visible_energy(v) - self.base.energy(v)

    def log_ratio(self, v: Tensor, fields: list[Field], beta: Tensor, other: Tensor) -> Tensor:
        """log p*_other(v) - log p*_β(v), for unnormalised densities p*."""
        hidden = self.machine.hidden_log_partition(self.tempered(fields, other))
        hidden = hidden - self.machine.hidden_log_partition(self.tempered(fields, beta))
        return hidden - (other - beta)[:, 0] * self.energy_gap(v)

    def sweep(
        self,
        v: Tensor,
        fields: list[Field],
        beta: Tensor,
        stream: RandomStream,
        free: Tensor | None = None,
    ) -> Tensor:
        """One Gibbs sweep at β, given ``fields = machine.up(v)``."""
        field = self.machine.down(self.machine.sample_hidden(self.tempered(fields, beta), stream))
        linear, precision = torch.lerp(self._bias_shift, field.linear, beta), None
        if self._precision_shift is not None:
            precision = _blend(self._precision_shift, field.quadratic, beta, like=linear)
        proposal = self.machine.visible.sample(Field(linear, precision), stream)
        proposal = proposal if free is None else torch.where(free, proposal, v)
        return self.machine.accept(proposal, v, stream, beta)


def _blend(shift: Tensor, field: Tensor | None, beta: Tensor, like: Tensor) -> Tensor:
    """(1 - β) shift + β field, where a field of None is zero."""
    return ((1 - beta) * shift).expand_as(like) if field is None else torch.lerp(shift, field, beta)
