"""The classic RBM when it is so small that calls cost more than arithmetic."""

from functools import cached_property

from torch import Tensor

from rbmkit.kernels import small_binary
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.fused import FusedMachine
from rbmkit.machine.layers.bernoulli import Bernoulli
from rbmkit.machine.machine import Machine, Signals
from rbmkit.machine.tensors import Parameters


class SmallBinaryMachine(FusedMachine):
    """The same sweeps and the same gradient, each in one fused call where the rows are few."""

    @staticmethod
    def suits(machine: Machine) -> bool:
        """Whether it is two dense layers of independent binary units, with few weights."""
        layers = machine.layers.values()
        is_binary = all(type(layer) is Bernoulli and layer.gate.is_independent for layer in layers)
        is_small = machine.work_per_row == machine.like.numel() <= small_binary.MOST_WEIGHTS
        return len(layers) == 2 and is_binary and is_small

    @cached_property
    def _names(self) -> tuple[str, str, str]:
        """Of W, a and b."""
        [edge], (visible, hidden) = self.edges, self.layers
        return edge, f"{visible}.bias", f"{hidden}.bias"

    def _tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        [edge], (visible, hidden) = self.edges.values(), self.layers.values()
        return edge.weights, visible.bias, hidden.bias  # type: ignore[attr-defined]

    def takes(self, x: Tensor, more: Tensor | None = None) -> bool:
        n_more = 0 if more is None else more.shape[0]
        return small_binary.takes(x, *self._tensors(), n_more=n_more)

    def contrast(
        self,
        positive: Tensor,
        negative: Tensor,
        row_weights: tuple[Tensor, Tensor],
        rng: RandomStream,
        chains: Tensor,
    ) -> tuple[Parameters, Tensor]:
        given = positive, negative, row_weights, self._tensors(), rng.state
        (w, a, b), (of_w, of_a, of_b, activity) = self._names, small_binary.contrast(*given, chains)
        return {w: of_w, a: of_a, b: of_b}, activity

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
        if not (n_sweeps > 0 and free is None and rng.row_keys is None and self.takes(x)):
            return super().sweep(x, rng, inputs, free, n_sweeps=n_sweeps)
        [channels] = (inputs or self.up(x)).values()
        return small_binary.sweep(channels[LINEAR], *self._tensors(), n_sweeps, rng.state)

    def gradient(
        self, x: Tensor, row_weights: Tensor, inputs: Signals, activities: dict[str, Tensor]
    ) -> Parameters:
        [activity] = activities.values()
        if not small_binary.takes(x, self.like, activity, row_weights):
            return super().gradient(x, row_weights, inputs, activities)
        return dict(zip(self._names, small_binary.gradient(x, activity, row_weights), strict=True))
