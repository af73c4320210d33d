"""A label that training never showed, as a rare form of the least likely one."""

import math

from torch import Tensor

from rbmkit.inference.clamped import expectations
from rbmkit.inference.columns import layout_of
from rbmkit.kernels.numba.gaps import BINARY
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments

_SWEEPS = 30


def with_least_likely(
    machine: Machine, moments: Moments, v: Tensor, unseen: Tensor
) -> tuple[Tensor, Tensor]:
    """``v`` with the least likely label given its row in each column whose units are ``unseen``.

    Also what to add to each row's log-probability: for each such cell, the log of half a row's
    share of the training rows. So it scores below every label that its column has.
    """
    rows, layout = unseen.any(1).nonzero()[:, 0], layout_of(machine.visible)
    if not len(rows) or layout is None:
        return v, v.new_zeros(len(v))
    means = expectations(machine, v[rows], moments.even_mean(machine), _SWEEPS, 0).visible
    is_unseen, v = unseen[:, layout.starts[:-1]], v.masked_fill(unseen, 0.0)
    for column in is_unseen.any(0).nonzero()[:, 0].tolist():
        first, stop = layout.starts[column : column + 2].tolist()
        has_it = is_unseen[rows, column]
        chances = means[has_it, first:stop]
        if layout.kinds[column] == BINARY:
            v[rows[has_it], first] = (chances[:, 0] < 0.5).to(v)
        else:
            v[rows[has_it], first + chances.argmin(1)] = 1.0
    return v, is_unseen.sum(1).to(v) * math.log(0.5 / (moments.n_rows + 1))
