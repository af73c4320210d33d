"""A visible layer seen as columns: each a binary unit, a real unit or a one-hot block."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbmkit.kernels.numba.gaps import BINARY, ONE_HOT, REAL
from rbmkit.machine.layer import Layer
from rbmkit.machine.layers.bernoulli import Bernoulli
from rbmkit.machine.layers.binned import Binned
from rbmkit.machine.layers.categorical import Categorical
from rbmkit.machine.layers.gaussian import Gaussian
from rbmkit.machine.layers.stack import parts_of


class Layout(NamedTuple):
    """Column j has the units from ``starts[j]`` to ``starts[j + 1]``.

    It is number ``places[j]`` among the columns of the layer's part number ``parts[j]``.
    """

    starts: NDArray[np.int64]
    kinds: NDArray[np.int64]
    parts: NDArray[np.int64]
    places: NDArray[np.int64]

    @property
    def n_values(self) -> NDArray[np.float64]:
        return np.choose(self.kinds, [2.0, np.inf, np.diff(self.starts)])


def layout_of(layer: Layer) -> Layout | None:
    """None if it has units of any other sort, whose conditionals only they know."""
    sizes, kinds = [], []
    for part, *_ in parts_of(layer):
        if isinstance(part, Categorical) and type(part) in (Categorical, Binned):
            widths, kind = np.array(part.sizes), ONE_HOT
        elif type(part) is Gaussian:
            widths, kind = np.ones(part.size, np.int64), REAL
        elif is_plain_binary(part):
            widths, kind = np.ones(part.size, np.int64), BINARY
        else:
            return None
        sizes.append(widths)
        kinds.append(np.full(len(widths), kind))
    parts = np.arange(len(sizes)).repeat([len(widths) for widths in sizes])
    places = np.concatenate([np.arange(len(widths)) for widths in sizes])
    return Layout(
        np.append(0, np.concatenate(sizes).cumsum()), np.concatenate(kinds), parts, places
    )


def is_plain_binary(layer: Layer) -> bool:
    return type(layer) is Bernoulli and layer.gate.is_independent
