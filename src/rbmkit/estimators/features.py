"""From rows to hidden units and back."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.table import Table
from rbmkit.estimators.fitted import Array, Fitted
from rbmkit.inference.mean_field import posterior_of
from rbmkit.machine.edge import LINEAR

# From the hidden units' mean value and activity to features, or back. See ``Expectations``.
Readout = Callable[[Tensor, Tensor], Tensor]
Inverse = Callable[[Tensor], tuple[Tensor, Tensor]]


def of_complete_rows(fitted: Fitted, v: Tensor, readout: Readout | None) -> Tensor:
    """The features, which with no ``readout`` are the activities."""
    posterior, rng = posterior_of(fitted.machine, fitted.moments), fitted.learner.rng
    return readout(*posterior.expectations(v, rng)[1:]) if readout else posterior.activity(v, rng)


def of_rows(fitted: Fitted, v: Tensor, readout: Readout | None) -> Tensor:
    """The same for rows that may have gaps."""
    gappy = v.sum(1).isnan()
    if not gappy.any():
        return of_complete_rows(fitted, v, readout)
    _, value, activity = fitted.expectations(v[gappy])
    features = of_complete_rows(fitted, v.nan_to_num(0.0), readout)
    features[gappy] = (readout(value, activity) if readout else activity).to(features)
    return features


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
