"""Ordered one-hot blocks, whose neighbouring bins share their weights."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from rbmkit.kernels import binned
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.layer import Channels, Layer
from rbmkit.machine.layers.categorical import Categorical
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.tensors import Parameters

BINS = "bins"  # The state itself, as a channel. No edge meets it, but annealing needs it.
_N_HATS = binned.N_STATISTICS - 2
_MOST_SCORE = 6.0
_MOST_ANSWERS = 10  # On so short a scale the order says nearly all, and hats mostly fit noise.


def _basis(shares: Tensor, means: Tensor, piles: Tensor) -> Tensor:
    """T [K, bins] for one column, centred under its ``shares``."""
    n_bins, rank = len(shares), shares.cumsum(0) - shares / 2
    place = torch.arange(n_bins).to(rank)
    # No smooth function tells piles from the ranges between them, so that takes a hat's place.
    has_heaps = n_bins > _N_HATS and int(piles.diff().count_nonzero()) > 2
    if n_bins > _N_HATS:  # Otherwise each bin has a hat to itself.
        place = (rank - rank[0]) / (rank[-1] - rank[0]) * (_N_HATS - 1 - has_heaps)
    hats = (1 - (place - torch.arange(_N_HATS)[:, None]).abs()).clamp_min(0)
    if has_heaps:
        hats[-1] = piles
    scores = torch.stack([torch.special.ndtri(rank.clamp(1e-4, 1 - 1e-4)), means - means[0]])
    scores = scores / scores.abs().amax(1, keepdim=True).clamp_min(1e-300)
    scores = scores - (scores @ shares)[:, None]
    scores = scores / (scores.square() @ shares).sqrt().clamp_min(1e-12)[:, None]
    # Under a penalty on W, a statistic's scale is how readily it is used.
    hats = hats * (0.5 if n_bins <= _MOST_ANSWERS else 2.0)
    scores = scores.clamp(-_MOST_SCORE, _MOST_SCORE) * scores.new_tensor([[1.0], [0.5]])
    basis = torch.cat([hats, scores])
    return basis - (basis @ shares)[:, None]


class Binned(Categorical):
    """One-hot blocks of ordered bins, in each of which p(bin b | I) ∝ exp(a_b + T_b·I).

    Each bin has a free bias a_b, so a column's own distribution can have any shape. T_b is short
    and smooth: six hat functions of the bin's rank, its normal score and its standardised mean.

    Parameters
    ----------
    sizes : the number of bins in each block.
    shares, means : each bin's share of its column in the data, and its mean value. They fix T.
    piles : which bins hold one value. Where they alternate with ranges, T has that for a hat.

    Examples
    --------
    >>> stars = Binned([3], shares=[0.2, 0.3, 0.5], means=[1, 2, 3])
    """

    is_sparse = False

    def __init__(
        self,
        sizes: Sequence[int],
        shares: Sequence[float],
        means: Sequence[float],
        piles: Sequence[bool] | None = None,
    ) -> None:
        super().__init__(sizes)
        self.linear_bias = None  # The bias is a bin's, and the inputs are a statistic's.
        self.channels = {LINEAR: binned.N_STATISTICS * len(sizes), BINS: self.size}
        by_bin = shares, means, piles or [False] * self.size
        columns = (torch.tensor(values, dtype=torch.float64).split([*sizes]) for values in by_bin)
        self.basis = torch.cat([*map(_basis, *columns)], 1).float()

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(spec["sizes"], spec["shares"], spec["means"], spec.get("piles"))

    def statistic(self, x: Tensor, channel: str) -> Tensor:
        if channel == BINS:
            return x
        return binned.statistics(x, self.basis, self.blocks.starts, self.blocks.owner)

    def by_bin(self, inputs: Tensor) -> Tensor:
        """T_b·I for every bin, from inputs [rows, statistics]."""
        return binned.logits(inputs, self.basis, self.blocks.starts, self.blocks.owner)

    def logits(self, inputs: Channels) -> Tensor:
        logits = self.by_bin(inputs[LINEAR]) + self.bias
        return logits + inputs[BINS] if BINS in inputs else logits

    def mean(self, inputs: Channels) -> Channels:
        probabilities = self.activity(inputs)
        return {LINEAR: self.statistic(probabilities, LINEAR), BINS: probabilities}

    def natural_parameters(self) -> Channels:
        return {BINS: self.bias}

    @property
    def can_absorb(self) -> bool:
        return True

    def absorb(self, shift: Tensor) -> None:
        self.bias.add_(self.by_bin(shift[None])[0])

    def shift_gradient(self, gradient: Parameters) -> Tensor:
        return self.statistic(gradient["bias"][None], LINEAR)[0]

    def fix_gauge(self, weights: Tensor) -> Tensor | None:
        """T is centred, so no part of W sends every bin the same input."""
        return None


def unit_weights(layer: Layer, weights: Tensor) -> Tensor:
    """An edge's W with a row for each unit of the state: what that unit sends when it is 1."""
    parts = parts_of(layer)
    if not any(isinstance(part, Binned) for part, *_ in parts):
        return weights
    return torch.cat(
        [
            part.by_bin(weights[rows].T).T if isinstance(part, Binned) else weights[rows]
            for part, _, rows in parts
        ]
    )
