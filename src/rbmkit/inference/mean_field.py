"""Inference in a deep machine, whose hidden layers depend on each other given the data.

Mean field fits q(h) = Π_layers q_l(h_l), where each q_l is that layer under some input. So a count
limit, or a slab's tie to its spike, is kept exactly within a layer.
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

    def _start(self, v: Tensor) -> tuple[Signals, Signals]:
        """The data's share of the odd layers' inputs, and the even hidden layers' usual means."""
        machine, usual = self.machine, self.moments.by_layer(self.machine)
        from_data = machine.send(machine.statistics({machine.visible_name: v}), machine.odd)
        names = list(machine.even)[1:]
        return from_data, machine.statistics({n: usual[n].to(v).repeat(len(v), 1) for n in names})

    def _fit(self, v: Tensor) -> tuple[Signals, Signals]:
        """The inputs that define q on the even hidden layers, and their means under q."""
        machine, (from_data, means) = self.machine, self._start(v)
        for _ in range(self.n_passes):
            odd = machine.means(machine.send(means, machine.odd, from_data))
            inputs = machine.send(odd, means)
            means = machine.means(inputs)
        return inputs, means

    def infer(self, v: Tensor, rng: RandomStream) -> Tensor:
        return torch.cat([v, *(mean[LINEAR] for mean in self._fit(v)[1].values())], 1)

    def free_energy(self, v: Tensor) -> Tensor:
        """The variational free energy E_q[E] - H(q), which is at least -log p*(v)."""
        machine, (inputs, means) = self.machine, self._fit(v)
        statistics = machine.statistics({machine.visible_name: v}) | means
        energy = machine.visible.energy(v) + machine.ball_energy(v)
        energy = energy - machine.odd_log_partition(machine.send(statistics, machine.odd))
        for name, given in inputs.items():  # E_q[E_l] - H(q_l) = I·E_q[T] - Γ(I).
            met = (given[LINEAR] * means[name][LINEAR]).sum(1)
            energy = energy + met - machine.layers[name].log_partition(given)
        return energy


class SampledLayers(MeanField):
    """The positive phase of a deep machine: each pass draws the layers, where mean field averages.

    Mean field leaves out the covariance between hidden layers, which the chains keep. As a positive
    phase it would pull every upper weight to zero.
    """

    def infer(self, v: Tensor, rng: RandomStream) -> Tensor:
        machine, (from_data, statistics) = self.machine, self._start(v)
        for _ in range(self.n_passes):
            odd = machine.sample_odd(machine.send(statistics, machine.odd, from_data), rng)
            inputs = machine.send(odd, statistics)
            states = {name: machine.even[name].sample(given, rng) for name, given in inputs.items()}
            statistics = machine.statistics(states)
        return torch.cat([v, *states.values()], 1)


def posterior_of(machine: Machine, moments: Moments, n_sweeps: int | None = None) -> Posterior:
    """Inference from complete rows. A deep machine takes mean field, or ``n_sweeps`` of draws."""
    if not machine.is_deep:
        return Posterior(machine, moments)
    if n_sweeps is None:
        return MeanField(machine, moments, _PASSES)
    return SampledLayers(machine, moments, n_sweeps)
