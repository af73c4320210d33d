"""What the hidden units look for: filters as pictures, or the names of their largest weights."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.convolutional import ConvSpikeSlabRBM
from rbmkit.estimators.fitted import Array
from rbmkit.estimators.inspection import as_array
from rbmkit.plot.pictures import Shape, checked_shape, signed_grid
from rbmkit.plot.style import DATA, MODEL, Panel, literal


class Unit(NamedTuple):
    """A hidden unit's column in ``transform``, and its largest weights from high to low."""

    number: int
    names: list[str]
    weights: list[float]


def picture_shape(model: BaseRBM, image_shape: Any) -> Shape:
    """(height, width, channels) of the model's rows."""
    encoding = model._fitted.encoding
    if image_shape is None and isinstance(model, ConvSpikeSlabRBM):
        return tuple(model._convolution["image_shape"])
    if encoding.width != encoding.n_columns:
        raise ValueError(
            "The model has categorical columns, so its rows are not pictures. Leave out "
            "image_shape, or plot top_features."
        )
    return checked_shape(image_shape, encoding.n_columns)


def shape_if_pictures(model: BaseRBM, image_shape: Any) -> Shape | None:
    """A table may have a square number of columns, so that alone does not make pictures."""
    is_table = image_shape is None and not isinstance(model, ConvSpikeSlabRBM)
    return None if is_table else picture_shape(model, image_shape)


def _strongest(weights: Array, n: int) -> Array:
    """The places of the ``n`` longest rows. Rounding leaves rows of unit length in order."""
    lengths = np.linalg.norm(weights.reshape(len(weights), -1), axis=1)
    return np.argsort(-lengths.round(4), kind="stable")[:n]


def _dense_weights(model: BaseRBM) -> Array:
    """W' for standardised columns: in the user's units a nearly constant column would swamp it."""
    return as_array(model._fitted.machine.groups[-1].weights).T


def filter_panels(model: BaseRBM, image_shape: Any, n: int) -> list[Panel]:
    shape, sets = picture_shape(model, image_shape), {}
    if isinstance(model, ConvSpikeSlabRBM):
        sets["Shared filters"] = model.components_
    if not sets or len(model._fitted.machine.groups) > 1:
        dense = model._in_column_order(_dense_weights(model))
        sets["Global filters" if sets else "Filters"] = dense.reshape(-1, *shape)
    return [
        signed_grid(f"{name}: {min(n, len(own))} of {len(own):,}", own[_strongest(own, n)])
        for name, own in sets.items()
    ]


def top_units(model: BaseRBM, n: int, n_top: int) -> list[Unit]:
    if isinstance(model, ConvSpikeSlabRBM):
        raise ValueError("Shared filters have no named columns. Plot filters instead.")
    names, weights, units = model._fitted.encoding.unit_names, _dense_weights(model), []
    for number in _strongest(weights, n).tolist():
        own = weights[number]
        top = np.argsort(-np.abs(own), kind="stable")[:n_top]
        top = top[np.argsort(-own[top], kind="stable")]
        units.append(Unit(number, [names[at] for at in top], own[top].tolist()))
    return units


def _draw_unit(unit: Unit, axes: Axes) -> None:
    places = range(len(unit.names))
    axes.barh(places, unit.weights, color=[DATA if own > 0 else MODEL for own in unit.weights])
    axes.set_yticks(places, [literal(name, 24) for name in unit.names])
    axes.invert_yaxis()


def unit_panel(unit: Unit) -> Panel:
    inches = 3.4, 0.8 + 0.18 * len(unit.names)
    return Panel(f"Unit {unit.number}", partial(_draw_unit, unit), inches)
