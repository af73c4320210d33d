"""The parameters, read and written in the order and the units of the user's columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rbmkit.estimators.fitted import Array, Fitted
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.couplings import Dense
from rbmkit.machine.edge import Edge
from rbmkit.machine.layers.binned import unit_weights
from rbmkit.machine.layers.gaussian import Gaussian
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.machine import Machine


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy().copy()


def read_only(values: Array) -> Array:
    """An attribute is a converted copy, so an edit in place must fail rather than be lost."""
    values.flags.writeable = False
    return values


def _column_order(fitted: Fitted) -> Array:
    return np.argsort(fitted.encoding.unit_column, kind="stable")


def in_column_order(fitted: Fitted, by_unit: Array) -> Array:
    return by_unit[..., _column_order(fitted)]


def dense_edges(machine: Machine) -> list[Edge]:
    """The matrices W that join the visible units to hidden ones."""
    return [
        edge
        for edge in machine.edges.values()
        if edge.lower == machine.visible_name
        and edge.is_penalised
        and isinstance(edge.coupling, Dense)
    ]


def standardised_weights(machine: Machine) -> Array:
    """W' [hidden, visible], as the machine holds it."""
    blocks = [
        as_array(unit_weights(machine.visible, edge.weights)).T for edge in dense_edges(machine)
    ]
    return np.concatenate(blocks) if blocks else np.empty((0, machine.visible.size))


def _biases(layers: Any) -> list[Tensor]:
    return [cast(Any, layer).bias for layer in layers]


def _visible_biases(machine: Machine) -> list[Tensor]:
    return _biases(part for part, *_ in parts_of(machine.visible))


def _precisions(machine: Machine) -> Array:
    """Λ, with 0 for a unit that is not Gaussian."""
    precision = np.zeros(machine.visible.size)
    for part, span, _ in parts_of(machine.visible):
        if isinstance(part, Gaussian):
            precision[span] = as_array(part.precision())
    return precision


def _hidden_offsets(fitted: Fitted) -> Array:
    """What the columns' shifts add to the hidden inputs. Spikes and slabs see centred data."""
    machine, encoding = fitted.machine, fitted.encoding
    offsets = {name: np.zeros(layer.size) for name, layer in machine.hidden.items()}
    for edge in dense_edges(machine):
        if machine.layers[edge.upper].can_absorb:
            weights = as_array(unit_weights(machine.visible, edge.weights))
            offsets[edge.upper] = (encoding.shift / encoding.scale) @ weights
    return np.concatenate([*offsets.values()])


def components(fitted: Fitted) -> Array:
    return in_column_order(fitted, standardised_weights(fitted.machine) / fitted.encoding.scale)


def intercept_hidden(fitted: Fitted) -> Array:
    bias: Array = as_array(torch.cat(_biases(fitted.machine.hidden.values())))
    return bias - _hidden_offsets(fitted)


def intercept_visible(fitted: Fitted) -> Array:
    encoding, bias = fitted.encoding, as_array(torch.cat(_visible_biases(fitted.machine)))
    centre = _precisions(fitted.machine) * encoding.shift / encoding.scale
    return in_column_order(fitted, (bias + centre) / encoding.scale)


def variance(fitted: Fitted) -> Array:
    precision = _precisions(fitted.machine)
    precision[precision == 0] = np.nan
    return in_column_order(fitted, fitted.encoding.scale**2 / precision)


def checked(name: str, given: Any, present: Array) -> Array:
    """``given`` as a replacement for ``present``, which shows where NaN belongs."""
    values = np.array(given.detach().cpu() if isinstance(given, Tensor) else given, np.float64)
    if values.shape != present.shape:
        raise ValueError(f"{name} must have shape {present.shape}, not {values.shape}.")
    if not np.isfinite(values[~np.isnan(present)]).all():
        raise ValueError(f"{name} must be finite.")
    return values


def write(tensors: list[Tensor], values: Array) -> None:
    """Copy ``values`` into tensors that lie side by side along their last axis."""
    pieces = torch.tensor(np.ascontiguousarray(values)).split([t.shape[-1] for t in tensors], -1)
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.copy_(piece)


@contextmanager
def editing(fitted: Fitted) -> Iterator[None]:
    """Keep the edits made inside only if they leave the density proper."""
    machine = fitted.machine
    before = {name: parameter.clone() for name, parameter in machine.parameters().items()}
    try:
        with torch.no_grad():
            yield
        machine.load(machine.parameters())
        if machine.constraints and not _obeys_constraints(machine):
            raise ValueError(
                "These parameters fail the test that keeps the model's density proper. The test is "
                "sufficient but not necessary, so it can refuse a proper model near the edge. "
                "Make the weights, or the variances, smaller."
            )
    except BaseException:
        machine.load(before)
        raise
    fitted.signature = None


def _obeys_constraints(machine: Machine) -> bool:
    """Whether projecting changes no more than a gauge, which leaves the density as it is."""
    given, projected = machine.to(torch.float64), machine.to(torch.float64)
    for constraint in projected.constraints:
        constraint.project()
    for twin in (given, projected):
        twin.load(twin.parameters())
        # Properness does not depend on a bias, but a large one would hide the change.
        for bias in _biases(twin.odd.values()):
            bias.zero_()
    x = RandomStream(0, machine.device).normal(16, machine.n_even).to(given.like)
    gaps = [twin.odd_log_partition(twin.up(x)) for twin in (given, projected)]
    return bool((gaps[0] - gaps[1]).std() <= 1e-4 * (1 + gaps[0].std()))


READERS = {
    "components_": components,
    "intercept_hidden_": intercept_hidden,
    "intercept_visible_": intercept_visible,
    "variance_": variance,
}


def assign(fitted: Fitted, **given: Any) -> None:
    """Set some of ``READERS``. The others keep their values, in the user's units."""
    machine, scale, shift = fitted.machine, fitted.encoding.scale, fitted.encoding.shift
    values = {name: reader(fitted) for name, reader in READERS.items()}
    values |= {name: checked(name, value, values[name]) for name, value in given.items()}
    weights, a, variances = (
        values[name][..., np.argsort(_column_order(fitted))]
        for name in ("components_", "intercept_visible_", "variance_")
    )
    if "intercept_visible_" in given and not machine.visible.can_absorb:
        raise ValueError("Spike-and-slab models have no visible bias to set: they centre the data.")
    has_bins = "binned" in fitted.encoding.kinds
    if "components_" in given and has_bins:
        raise ValueError("A column's bins share their weights. Edit those in machine_ instead.")
    with editing(fitted):
        for part, span, _ in parts_of(machine.visible):
            if isinstance(part, Gaussian):
                if (variances[span] <= 0).any():
                    raise ValueError("variance_ must be above 0.")
                write([part.log_precision], np.log(scale[span] ** 2 / variances[span]))
        if (edges := dense_edges(machine)) and not has_bins:
            write([edge.weights for edge in edges], (weights * scale).T)
        write(
            _biases(machine.hidden.values()), values["intercept_hidden_"] + _hidden_offsets(fitted)
        )
        if machine.visible.can_absorb:
            write(_visible_biases(machine), a * scale - _precisions(machine) * shift / scale)


def topics(fitted: Fitted, n_top: int) -> list[list[str]]:
    names = np.array(fitted.encoding.unit_names, object)
    strongest = np.argsort(-standardised_weights(fitted.machine), axis=1, kind="stable")[:, :n_top]
    return [list(topic) for topic in names[strongest]]
