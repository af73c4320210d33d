"""The usual spike-and-slab RBM, with the work between its products fused."""

from typing import Any

from torch import Tensor

from rbmkit.kernels import dense_spike_slab
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.edge import Edge
from rbmkit.machine.fused import FusedMachine
from rbmkit.machine.layers.gaussian import Gaussian
from rbmkit.machine.layers.spike_slab import SpikeSlab
from rbmkit.machine.machine import Machine, far_outside
from rbmkit.machine.tensors import Parameters


class DenseSpikeSlabMachine(FusedMachine):
    """Independent spikes of one slab each, with W and a free Φ, over centred Gaussian units."""

    @staticmethod
    def suits(machine: Machine) -> bool:
        if [type(layer) for layer in machine.layers.values()] != [Gaussian, SpikeSlab]:
            return False
        hidden: Any = next(iter(machine.hidden.values()))
        has_free_phi = [type(edge) for edge in machine.edges.values()] == [Edge, Edge]
        is_plain = hidden.gate.is_independent and hidden.n_slabs == 1
        return has_free_phi and is_plain and machine.is_dense and not machine.visible.can_absorb

    def _tensors(self) -> dense_spike_slab.Tensors:
        layers: Any = self.layers.values()
        (visible, hidden), (filters, phi) = layers, self.edges.values()
        of_layers = visible.log_precision, hidden.bias, hidden.log_alpha, hidden.mu
        return dense_spike_slab.Tensors(filters.weights, phi.weights, *of_layers)

    def takes(self, x: Tensor, more: Tensor | None = None) -> bool:
        return dense_spike_slab.takes(x, *self._tensors())

    def contrast(
        self,
        positive: Tensor,
        negative: Tensor,
        row_weights: tuple[Tensor, Tensor],
        rng: RandomStream,
        chains: Tensor,
    ) -> tuple[Parameters, Tensor]:
        ball = None if self.radius is None else (self.radius, far_outside(self.radius))
        slopes, activity = dense_spike_slab.contrast(
            positive, negative, row_weights, self._tensors(), ball, rng.state, chains
        )
        [(name, hidden)], (filters, phi) = self.hidden.items(), self.edges
        gradient = {f"{self.visible_name}.log_precision": slopes.log_precision}
        gradient |= {f"{name}.{key}": getattr(slopes, key) for key in hidden.parameters()}
        return gradient | {filters: slopes.weights, phi: slopes.phi}, activity
