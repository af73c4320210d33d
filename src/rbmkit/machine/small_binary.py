"""The classic RBM when it is so small that calls cost more than arithmetic."""

from collections.abc import Iterable
from typing import cast

from torch import Tensor

from rbmkit.kernels import small_binary
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.layers.bernoulli import Bernoulli
from rbmkit.machine.machine import Machine, Signals
from rbmkit.machine.tensors import Parameters


class SmallBinaryMachine(Machine):
    """The same sweeps and the same gradient, each in one fused call where the rows are few."""

    @staticmethod
    def suits(machine: Machine) -> bool:
        """Whether it is two dense layers of independent binary units, with few weights."""
        layers = machine.layers.values()
        is_binary = all(type(own) is Bernoulli and own.gate.is_independent for own in layers)
        is_small = machine.work_per_row == machine.like.numel() <= small_binary.MOST_WEIGHTS
        return len(layers) == 2 and is_binary and is_small

    def sweep(
        self,
        x: Tensor,
        rng: RandomStream,
        inputs: Signals | None = None,
        free: Tensor | None = None,
        *,
        n_sweeps: int = 1,
        is_learning: bool = False,
    ) -> Tensor:
        is_plain = n_sweeps > 0 and free is None and rng.row_keys is None
        if not (is_plain and small_binary.takes(x, self.like)):
            return super().sweep(x, rng, inputs, free, n_sweeps=n_sweeps)
        [channels] = (inputs or self.up(x)).values()
        visible, hidden = cast("Iterable[Bernoulli]", self.layers.values())
        parameters = self.like, visible.bias, hidden.bias
        return small_binary.sweep(channels[LINEAR], *parameters, n_sweeps, rng.state)

    def gradient(
        self, x: Tensor, row_weights: Tensor, inputs: Signals, activities: dict[str, Tensor]
    ) -> Parameters:
        if not small_binary.takes(x, self.like):
            return super().gradient(x, row_weights, inputs, activities)
        [(hidden, activity)], [edge] = activities.items(), self.edges
        names = edge, f"{self.visible_name}.bias", f"{hidden}.bias"
        return dict(zip(names, small_binary.gradient(x, activity, row_weights), strict=True))
