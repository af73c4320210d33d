"""The visible side: Bernoulli, Gaussian and categorical units side by side, in that order."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.layers.base import VisibleUnits
from rbmkit.machine.layers.bernoulli import BernoulliVisible
from rbmkit.machine.layers.categorical import CategoricalVisible
from rbmkit.machine.layers.gaussian import GaussianVisible
from rbmkit.machine.signals import Field, Parameters


class VisibleLayer:
    """Units of energy E(v) = -a·v + ½ Σ Λv², with a = ``bias`` and Λ = 0 on discrete units."""

    def __init__(
        self, n_bernoulli: int, n_gaussian: int, category_sizes: Sequence[int], like: Tensor
    ) -> None:
        self.n_bernoulli, self.n_gaussian = n_bernoulli, n_gaussian
        self.category_sizes = tuple(category_sizes)
        kinds: list[tuple[int, Callable[[Tensor], VisibleUnits]]] = [
            (n_bernoulli, BernoulliVisible),
            (n_gaussian, GaussianVisible),
            (sum(category_sizes), partial(CategoricalVisible, sizes=category_sizes)),
        ]
        self.size = sum(size for size, _ in kinds)
        self.bias = like.new_zeros(self.size)
        self.parts: list[tuple[slice, VisibleUnits]] = []
        start = 0
        for size, kind in kinds:
            if size:
                span = slice(start, start + size)
                self.parts.append((span, kind(self.bias[span])))
                start += size
        self._only = self.parts[0][1] if len(self.parts) == 1 else None
        self.maybe_sparse = n_gaussian < self.size / 4

    def matched(self, mean: Tensor, variance: Tensor, n_rows: float) -> "VisibleLayer":
        """A layer of the same units that, with no field, has these moments."""
        layer = VisibleLayer(self.n_bernoulli, self.n_gaussian, self.category_sizes, self.bias)
        layer.match(mean, variance, n_rows)
        return layer

    def match(self, mean: Tensor, variance: Tensor, n_rows: float) -> None:
        for span, units in self.parts:
            units.match(mean[span], variance[span], n_rows)

    def precision(self) -> Tensor | None:
        """Λ for every unit, or None where all are discrete."""
        if not self.n_gaussian:
            return None
        each = [(units.precision(), units.bias) for _, units in self.parts]
        return torch.cat([torch.zeros_like(bias) if own is None else own for own, bias in each])

    def no_field(self, n_rows: int) -> Field:
        return Field(self.bias.new_zeros(n_rows, self.size))

    def energy(self, v: Tensor) -> Tensor:
        precision = self.precision()
        linear = v @ self.bias
        return -linear if precision is None else 0.5 * (v.square() @ precision) - linear

    def mean(self, field: Field) -> Tensor:
        if self._only:
            return self._only.mean(field)
        return torch.cat([units.mean(field.columns(span)) for span, units in self.parts], 1)

    def sample(self, field: Field, stream: RandomStream) -> Tensor:
        if self._only:
            return self._only.sample(field, stream)
        draws = [units.sample(field.columns(span), stream) for span, units in self.parts]
        return torch.cat(draws, 1)

    def log_partition(self, field: Field) -> Tensor:
        terms = [units.log_partition(field.columns(span)) for span, units in self.parts]
        return sum(terms[1:], terms[0])

    def log_marginal(self, v: Tensor) -> Tensor:
        """The log-probability, with no field, of each row's entries that are not NaN."""
        terms = [units.log_marginal(v[:, span]) for span, units in self.parts]
        return sum(terms[1:], terms[0])

    def parameters(self) -> Parameters:
        """The parameters besides the bias."""
        return {name: p for _, units in self.parts for name, p in units.parameters().items()}

    def gradient(self, v: Tensor, weights: Tensor) -> Parameters:
        if self._only:
            return self._only.gradient(v, weights)
        shares = [units.gradient(v[:, span], weights) for span, units in self.parts]
        return {name: g for share in shares for name, g in share.items()}

    def project(self, weights: Tensor, hidden_bias: Tensor) -> None:
        for span, units in self.parts:
            units.project(weights if self._only else weights[span], hidden_bias)
