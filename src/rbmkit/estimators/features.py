"""From rows to hidden units and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.table import Table
from rbmkit.estimators.fitted import Array, Fitted
from rbmkit.inference.mean_field import posterior_of
from rbmkit.inference.posterior import Expectations
from rbmkit.kernels import bernoulli
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.machine import Machine
from rbmkit.machine.tensors import side_by_side

# From features to the hidden units' mean value and activity. See ``Expectations``.
Inverse = Callable[[Tensor], tuple[Tensor, Tensor]]


class Readout:
    """How rows become features. By default they are the hidden units' activities."""

    def of_complete_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        return posterior_of(fitted.machine, fitted.moments).activity(v, fitted.learner.rng)

    def _of_gappy_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        return fitted.expectations(v).activity

    def of_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        gappy = v.sum(1).isnan()
        if not gappy.any():
            return self.of_complete_rows(fitted, v)
        features = self.of_complete_rows(fitted, v.nan_to_num(0.0))
        features[gappy] = self._of_gappy_rows(fitted, v[gappy]).to(features)
        return features


@dataclass
class Slabs(Readout):
    """E[s h | v], after E[h | v] if ``with_spikes``."""

    with_spikes: bool

    def _chosen(self, means: Expectations) -> Tensor:
        return torch.cat([means.activity, means.value], 1) if self.with_spikes else means.value

    def of_complete_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        posterior = posterior_of(fitted.machine, fitted.moments)
        return self._chosen(posterior.expectations(v, fitted.learner.rng))

    def _of_gappy_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        return self._chosen(fitted.expectations(v))


class Softplus(Readout):
    """log(1 + exp x) of each spike's logit x, with any gaps at their means."""

    def of_complete_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        layers: dict[str, Any] = fitted.machine.odd
        return side_by_side(
            bernoulli.softplus(layers[name].drive(inputs), layers[name].bias)
            for name, inputs in fitted.machine.up(v).items()
        )

    def _of_gappy_rows(self, fitted: Fitted, v: Tensor) -> Tensor:
        return self.of_complete_rows(fitted, fitted.filled(v))

    @staticmethod
    def spikes(machine: Machine, features: Tensor) -> Tensor:
        """E[h | v] from the features."""
        layers: list[Any] = [*machine.odd.values()]
        positive = features.clamp(min=1e-30)
        logits = (positive + (-(-positive).expm1()).log()).split([x.size for x in layers], 1)
        return side_by_side(
            layer.gate.mean(x, torch.zeros_like(layer.bias))
            for layer, x in zip(layers, logits, strict=True)
        )


def visible_means(fitted: Fitted, features: Table, inverse: Inverse) -> Array:
    """E[v | h] at the hidden units that the features stand for."""
    machine = fitted.machine
    units, name = np.empty((features.n_rows, machine.visible.size)), machine.visible_name
    sizes = [layer.size for layer in machine.hidden.values()]
    for span in features.spans():
        block = features.take(span)
        block = np.array(block.toarray() if features.is_sparse else block, np.float64)
        if np.isnan(block).any():
            raise ValueError("X has NaN, but inverse_transform needs every feature.")
        value, activity = inverse(torch.from_numpy(block).to(machine.like))
        values, activities = value.split(machine.value_sizes, 1), activity.split(sizes, 1)
        statistics = {
            key: {layer.upward_channel: activity, LINEAR: value}
            for (key, layer), value, activity in zip(
                machine.hidden.items(), values, activities, strict=True
            )
        }
        units[span] = machine.visible.activity(machine.send(statistics, [name])[name]).numpy(
            force=True
        )
    return units
