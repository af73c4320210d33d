"""Hidden units that pair a binary spike h with a real slab s."""

import math

import torch
from torch import Tensor

from rbmkit.kernels import spike_slab
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.gates import Gate
from rbmkit.machine.layers.base import HiddenGradient, HiddenUnits
from rbmkit.machine.signals import Field, Hidden, Parameters


class SpikeSlabHidden(HiddenUnits):
    """Units of energy ½αs² - αμsh + ½αμ²h - bh, which send s·h through W and h through Φ.

    With u = field.linear, the spike's logit is u²/(2α) + μu + field.quadratic + b, and
    s | v, h ~ N((u/α + μ) h, 1/α). Without ``fit_mu``, μ stays 0.
    """

    is_binary = False

    def __init__(self, bias: Tensor, gate: Gate, *, fit_mu: bool) -> None:
        super().__init__(bias, gate)
        self.fit_mu = fit_mu
        self.log_alpha = torch.zeros_like(bias)
        self.mu = torch.zeros_like(bias)

    def parameters(self) -> Parameters:
        slab = {"log_alpha": self.log_alpha, **({"mu": self.mu} if self.fit_mu else {})}
        return super().parameters() | slab

    def drive(self, field: Field) -> Tensor:
        return spike_slab.drive(field.linear, field.quadratic, self.log_alpha, self.mu)

    def activity(self, field: Field) -> Tensor:
        if not self.gate.is_independent:
            return super().activity(field)
        return spike_slab.independent_mean(*field, self.log_alpha, self.mu, self.bias)

    def expected_value(self, field: Field, activity: Tensor) -> Tensor:
        return activity * (field.linear / self.log_alpha.exp() + self.mu)

    def log_partition(self, field: Field) -> Tensor:
        slab_volume = 0.5 * (math.log(2 * math.pi) - self.log_alpha).sum()
        return super().log_partition(field) + slab_volume

    def sample(self, field: Field, stream: RandomStream) -> Hidden:
        spikes = self.gate.sample(self.drive(field), self.bias, stream)
        counters = stream.counters(spikes.shape[0])
        slabs = spike_slab.sample_slabs(field.linear, spikes, self.log_alpha, self.mu, counters)
        return Hidden(slabs, spikes)

    def gradient(self, field: Field, activity: Tensor, weights: Tensor) -> HiddenGradient:
        slabs, spikes, of_bias, of_mu, of_log_alpha = spike_slab.weighted_moments(
            field.linear, activity, weights, self.log_alpha, self.mu
        )
        gradient = {"bias": of_bias, "log_alpha": of_log_alpha}
        if self.fit_mu:
            gradient["mu"] = of_mu
        if self.gate.is_learned:
            gradient |= self.gate.gradient(self.drive(field), self.bias, weights)
        return HiddenGradient(gradient, Hidden(slabs, spikes))
