"""Adam and SGD with momentum, with weight decay and centring."""

import math

import torch
from torch import Tensor

from rbmkit.kernels import ascent
from rbmkit.machine.machine import Machine
from rbmkit.machine.signals import Parameters
from rbmkit.training.settings import Settings

_BETA2 = 0.999
# Every active spike adds its Φ to one precision, so Φ must move more slowly than the rest.
_PHI_RATE = 0.3
# Adam moves every weight about as far, so in a group of more multiply-adds than this, slabs that
# all turn one way overshoot together.
_CROWDED = 200_000
# To keep a unit sparse, or alive, its one bias must keep up with all its weights, which Adam moves
# as fast. Persistent chains cannot follow such steps, so only CD takes them.
_PENALISED_BIAS_RATE = 30.0


class Optimizer:
    """Moves a machine's parameters up a gradient, in place.

    ``offsets`` are the live visible and hidden means, about which it centres.
    """

    def __init__(
        self, machine: Machine, settings: Settings, offsets: tuple[Tensor, Tensor]
    ) -> None:
        self.machine, self.is_adam = machine, settings.optimizer == "adam"
        self.momentum, self._phi_pace = settings.momentum, settings.phi_pace
        has_binary_units = all(group.units.is_binary for group in machine.groups)
        hurries = has_binary_units and self.is_adam and settings.algorithm == "cd"
        self._penalised_rate = _PENALISED_BIAS_RATE if hurries else 1.0
        self.slots = {
            name: ascent.Slot(parameter, torch.zeros_like(parameter), torch.zeros_like(parameter))
            for name, parameter in machine.parameters().items()
        }
        self._rates = {name: self._relative_rate(name) for name in self.slots}
        self._bias_of = {f"{group}.weights": f"{group}.bias" for group in machine.constraints}
        self._centrings = {
            name: ascent.Centring(offsets, (machine.visible.bias, self.slots[bias].parameter))
            for name, bias in self._bias_of.items()
            # Without a linear term in v there is no bias to absorb the offsets.
            if settings.center and machine.has_visible_bias
        }

    def _relative_rate(self, name: str) -> float:
        prefix, role = name.split(".")
        rate = _PHI_RATE if role == "zeta" else 1.0
        if role not in ("weights", "zeta"):
            return rate
        group = self.machine.constraints[prefix].group
        pace = self._phi_pace if role == "zeta" else 1.0
        if not self.is_adam:  # A shared filter's gradient sums over positions.
            return rate * pace / group.coupling.n_positions
        room = 1.0 if group.units.is_binary else min(1.0, _CROWDED / group.work_per_row)
        return rate * (min(room, pace) if role == "zeta" else math.sqrt(room))

    def step(
        self,
        gradient: Parameters,
        penalty: Parameters,
        rate: float,
        weight_decay: float,
        n_updates: int,
    ) -> None:
        """Take update number ``n_updates`` up ``gradient + penalty``.

        Centring uses the likelihood's gradient alone.
        """
        beta1, beta2 = self.momentum, 0.0
        if self.is_adam:
            beta2 = _BETA2
            rate *= math.sqrt(1 - beta2**n_updates) / (1 - beta1**n_updates)
        else:
            rate /= 1 - beta1  # Classical momentum sums gradients; the kernel averages them.
        for name, slot in self.slots.items():
            decay = weight_decay if name in self._bias_of else 0.0
            relative = self._penalised_rate if name in penalty else self._rates[name]
            rule = ascent.Rule(rate * relative, decay, beta1, beta2)
            if name in self._centrings:
                plain = gradient[name], gradient["visible.bias"], gradient[self._bias_of[name]]
                ascent.centred_step(slot, plain, rule, self._centrings[name])
            else:
                own = gradient[name] + penalty[name] if name in penalty else gradient[name]
                ascent.step(slot, own, rule)

    def moments(self) -> Parameters:
        """The optimiser's own tensors, by name."""
        first = {f"first.{name}": slot.first for name, slot in self.slots.items()}
        return first | {f"second.{name}": slot.second for name, slot in self.slots.items()}
