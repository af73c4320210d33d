"""The exact log partition function, by enumerating whichever side of the machine is cheaper."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmkit.machine.machine import Machine
from rbmkit.machine.signals import Hidden
from rbmkit.machine.unrolled import UnrolledSpikeSlab, has_slabs

# A unit that has no fused kernel costs about this many that do.
_UNFUSED = 8


class Enumeration(NamedTuple):
    """A way to sum: its count of unit evaluations, and the log of each term, in blocks."""

    cost: float
    log_terms: Callable[[Machine], Iterator[Tensor]]


def _all_digits(radices: list[int], block: int, device: torch.device) -> Iterator[Tensor]:
    """Every mixed-radix number as a row of digits. The same tensor is refilled for each block."""
    n_low = 0
    while n_low < len(radices) and math.prod(radices[: n_low + 1]) <= block:
        n_low += 1
    low = torch.tensor(list(itertools.product(*map(range, radices[:n_low]))), device=device)
    digits = torch.zeros(len(low), len(radices), device=device)
    digits[:, :n_low] = low
    for high in itertools.product(*map(range, radices[n_low:])):
        digits[:, n_low:] = torch.tensor(high)
        yield digits


def _max_count(machine: Machine) -> int:
    return sum(group.units.gate.max_count(group.size) for group in machine.groups)


def _n_subsets(machine: Machine) -> int:
    """The number of hidden states within the count limit, or 2^64 if that is fewer."""
    counts = range(min(_max_count(machine), 64) + 1)
    return min(sum(math.comb(machine.n_hidden, count) for count in counts), 2**64)


def _hidden_states(machine: Machine, block: int) -> Iterator[Tensor]:
    """Every state that the gates allow, among others that they give weight zero."""
    n_units = machine.n_hidden
    if _UNFUSED * _n_subsets(machine) >= 2**n_units:
        yield from (h.to(machine.dtype) for h in _all_digits([2] * n_units, block, machine.device))
        return
    for count in range(_max_count(machine) + 1):
        subsets = itertools.combinations(range(n_units), count)
        while members := list(itertools.islice(subsets, block)):
            on = torch.from_numpy(np.array(members, np.int64).reshape(len(members), count))
            h = machine.visible.bias.new_zeros(len(on), n_units)
            yield h.scatter_(1, on.to(machine.device), 1.0)


def _log_prior(machine: Machine, h: Tensor) -> Tensor:
    """b·h + log ψ(h)."""
    parts = h.split([group.size for group in machine.groups], 1)
    terms: list[Tensor] = [
        own @ group.units.bias + group.units.gate.log_weight(own)
        for group, own in zip(machine.groups, parts, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _over_hidden(machine: Machine) -> Iterator[Tensor]:
    sizes = [group.size for group in machine.groups]
    for h in _hidden_states(machine, max(2, 2**18 // (machine.visible.size + machine.n_hidden))):
        field = machine.down([Hidden(own, own) for own in h.split(sizes, 1)])
        yield _log_prior(machine, h) + machine.visible.log_partition(field)


def _over_spikes(machine: Machine) -> Iterator[Tensor]:
    model, width = UnrolledSpikeSlab.of(machine), machine.visible.size
    volume = 0.5 * ((2 * math.pi / model.alpha).log().sum() + width * math.log(2 * math.pi))
    for h in _hidden_states(machine, max(2, machine.rows_per_block // width)):
        prior = _log_prior(machine, h)
        linear, precision = model.given_spikes(h[prior.isfinite()])
        root, failed = torch.linalg.cholesky_ex(precision)
        whitened = torch.linalg.solve_triangular(root, linear[..., None], upper=False)
        gaussian = 0.5 * whitened.square().sum((1, 2)) - root.diagonal(0, 1, 2).log().sum(1)
        yield (prior[prior.isfinite()] + gaussian + volume).masked_fill(failed > 0, math.inf)


def _over_visible(machine: Machine) -> Iterator[Tensor]:
    n_binary, sizes = machine.visible.n_bernoulli, machine.visible.category_sizes
    for digits in _all_digits([2] * n_binary + list(sizes), machine.rows_per_block, machine.device):
        categories = digits[:, n_binary:].long().unbind(1)
        blocks = map(torch.nn.functional.one_hot, categories, sizes)
        yield -machine.free_energy(torch.cat([digits[:, :n_binary], *blocks], 1).to(machine.dtype))


def cheapest_enumeration(machine: Machine) -> Enumeration | None:
    """None where a wall leaves no sum in closed form."""
    if machine.radius is not None:
        return None
    visible, n_hidden = machine.visible, machine.n_hidden
    n_states = min(_UNFUSED * _n_subsets(machine), 2 ** min(n_hidden, 70))
    if has_slabs(machine):
        per_state = visible.size**2 * (visible.size + n_hidden) / _UNFUSED + 1000
        return Enumeration(n_states * per_state, _over_spikes)
    unfused = visible.size - visible.n_bernoulli
    per_state = visible.n_bernoulli + _UNFUSED * unfused + n_hidden
    options = [Enumeration(n_states * per_state, _over_hidden)]
    if not visible.n_gaussian:
        n_rows = min(2**visible.n_bernoulli * math.prod(visible.category_sizes), 2**70)
        options.append(Enumeration(n_rows * _UNFUSED * (n_hidden + visible.size), _over_visible))
    return min(options, key=lambda option: option.cost)


def enumerate_log_partition(machine: Machine, enumeration: Enumeration) -> float:
    blocks = [float(terms.double().logsumexp(0)) for terms in enumeration.log_terms(machine)]
    return float(torch.tensor(blocks, dtype=torch.float64).logsumexp(0))
