"""Categorical (Potts) visible units, each a one-hot block."""

from collections.abc import Sequence

from torch import Tensor

from rbmkit.kernels.categorical import Blocks
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.layers.base import VisibleUnits
from rbmkit.machine.signals import Field


class CategoricalVisible(VisibleUnits):
    """Within each block, p(category j | field) ∝ exp(a_j + field_j)."""

    def __init__(self, bias: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(bias)
        self.blocks = Blocks(sizes, bias.device)

    def mean(self, field: Field) -> Tensor:
        return self.blocks.softmax(field.linear + self.bias)

    def sample(self, field: Field, stream: RandomStream) -> Tensor:
        return self.blocks.sample(field.linear + self.bias, stream.counters(len(field.linear)))

    def log_partition(self, field: Field) -> Tensor:
        return self.blocks.log_partitions(field.linear + self.bias).sum(1)

    def log_marginal(self, v: Tensor) -> Tensor:
        normalisers = self.blocks.log_partitions(self.bias[None])[0]
        return (v * (self.bias - normalisers[self.blocks.owner])).nansum(1)

    def match(self, mean: Tensor, variance: Tensor, n_rows: float) -> None:
        self.bias.copy_((mean * n_rows + 0.5).log())
        self._centre(self.bias[:, None])

    def project(self, weights: Tensor, hidden_bias: Tensor) -> None:
        """The zero-sum gauge. One unit of a block is always on, so p(v, h) does not change."""
        self._centre(self.bias[:, None])
        hidden_bias += self._centre(weights).sum(0)

    def _centre(self, matrix: Tensor) -> Tensor:
        means = self.blocks.sum(matrix, dim=0) / self.blocks.sizes[:, None]
        matrix -= means.index_select(0, self.blocks.owner)
        return means
