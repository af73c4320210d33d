"""The positive phase of a deep machine, whose hidden layers depend on each other given the data.

It fits q(h) = Π_layers q_l(h_l), where each q_l is that layer under some input. So a count limit,
or a slab's tie to its spike, is kept exactly within a layer.
"""

import torch
from torch import Tensor

from rbmkit.inference.posterior import Posterior
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.machine import Machine, Signals
from rbmkit.machine.moments import Moments

_PASSES = 30


class MeanField(Posterior):
    """``n_passes`` of coordinate ascent. Even hidden layers start at their usual activity."""

    def __init__(self, machine: Machine, moments: Moments, n_passes: int) -> None:
        super().__init__(machine, moments)
        self.n_passes = n_passes

    def _fit(self, v: Tensor) -> tuple[Signals, Signals]:
        """The inputs that define q on the even hidden layers, and their means under q."""
        machine, usual = self.machine, self.moments.by_layer(self.machine)
        names = list(machine.even)[1:]
        means = {
            name: {LINEAR: usual[name].to(v).expand(len(v), -1).contiguous()} for name in names
        }
        # The data's share of the input is the same in every pass.
        from_data = machine.send(machine.statistics({machine.visible_name: v}), machine.odd)
        for _ in range(self.n_passes):
            odd = machine.means(machine.send(means, machine.odd, from_data))
            inputs = machine.send(odd, names)
            means = machine.means(inputs)
        return inputs, means

    def infer(self, v: Tensor, rng: RandomStream) -> Tensor:
        return torch.cat([v, *(own[LINEAR] for own in self._fit(v)[1].values())], 1)

    def free_energy(self, v: Tensor) -> Tensor:
        """The variational free energy E_q[E] - H(q), which is at least -log p*(v)."""
        machine, (inputs, means) = self.machine, self._fit(v)
        statistics = machine.statistics({machine.visible_name: v}) | means
        energy = machine.visible.energy(v) + machine.ball_energy(v)
        energy = energy - machine.odd_log_partition(machine.send(statistics, machine.odd))
        for name, own in inputs.items():  # E_q[E_l] - H(q_l) = I·E_q[T] - Γ(I).
            met = (own[LINEAR] * means[name][LINEAR]).sum(1)
            energy = energy + met - machine.layers[name].log_partition(own)
        return energy


def posterior_of(machine: Machine, moments: Moments, n_passes: int = _PASSES) -> Posterior:
    """The way to infer from complete rows: exactly, unless the machine is deep."""
    return MeanField(machine, moments, n_passes) if machine.is_deep else Posterior(machine, moments)
