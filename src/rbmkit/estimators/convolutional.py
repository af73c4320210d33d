"""The convolutional spike-and-slab RBM."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from rbmkit.data.encoding import Encoding
from rbmkit.data.table import as_table
from rbmkit.estimators import attributes
from rbmkit.estimators.arguments import whole
from rbmkit.estimators.attributes import as_array, read_only
from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.docstrings import with_parameters_of
from rbmkit.estimators.fitted import Array
from rbmkit.estimators.fitting import Design
from rbmkit.estimators.spike_slab import BaseSpikeSlabRBM, SpikeSlabDefaults
from rbmkit.machine.build import Blueprint
from rbmkit.machine.machine import Machine

# The eigenvalue bounds would need a decomposition of the unrolled weights at every update.
_CONSTRAINTS = ("ball", "phi_scalar", "phi_diagonal", "phi_l1")


class ConvolutionalDefaults(SpikeSlabDefaults):
    """Those of the dense model, but sparser."""

    def sparsity(self) -> float | None:
        """Filters overlap, so that far more units cover each pixel than in a dense model."""
        return 0.05


@with_parameters_of(BaseRBM)
@dataclass(eq=False, repr=False)
class ConvSpikeSlabRBM(BaseSpikeSlabRBM):
    """A spike-and-slab RBM of whole images, with W and Φ shared across positions.

    μ, α and b belong to each unit. Images are (n, height, width) or (n, height, width, channels),
    or flat rows if ``image_shape`` is given; samples come back in the same form. Features are
    ordered by row, column and filter, and the global units follow.

    Examples
    --------
    >>> model = ConvSpikeSlabRBM(32, filter_size=7, n_global=100).fit(images)
    >>> pictures = model.sample(16, mean=True)

    Parameters
    ----------
    n_components : the number of filters.
    filter_size : their side in pixels. They stand wherever they fit inside the image.
    n_global : the number of dense units beside the convolutional ones.
    image_shape : (height, width) or (height, width, channels), for flat rows.
    constraint : ``"ball"``, ``"phi_scalar"``, ``"phi_diagonal"`` or ``"phi_l1"``.
    radius, fit_mu, fit_phi, features : as for ``SpikeSlabRBM``.
    sparsity : a target ρ for each spike's mean activity. ``"auto"`` is 0.05.
    """

    _defaults = ConvolutionalDefaults

    n_components: int = 64
    _: KW_ONLY
    filter_size: int = 9
    n_global: int = 1000
    image_shape: tuple[int, ...] | None = None

    def _design(self, X: Any, sample_weight: Any) -> Design:
        X = _with_shape(X)
        shape = self._checked_shape(X.shape)
        height, width, channels = (*shape, 1)[:3]
        table = as_table(_flattened(X))
        # A scale for each pixel would stop the weights from being shared.
        by_channel = np.arange(table.n_columns) % channels
        encoding = Encoding.fit(table, "gaussian", weights=sample_weight, scale_groups=by_channel)
        slab = self._slab_blueprint(_CONSTRAINTS)
        convolution = {
            "image_shape": [height, width, channels],
            "filter_size": whole("filter_size", self.filter_size, 1, min(height, width)),
            "example_shape": list(X.shape[1:]),
        }
        n_filters, n_global = whole("n_components", self.n_components), self.n_global
        layers = [{"name": "filters", "size": n_filters, "convolution": convolution} | slab]
        if whole("n_global", n_global, 0):
            layers.append({"name": "global", "size": int(n_global)} | slab)
        return Design(table, encoding, layers)

    def _checked_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.image_shape is None:
            if len(shape) in (3, 4):
                return tuple(shape[1:])
            if len(shape) == 2:
                raise ValueError(
                    f"X has flat rows of {shape[1]} feature(s), so ConvSpikeSlabRBM needs "
                    "image_shape=(height, width, channels). Or give images of that shape."
                )
            raise ValueError(f"X must have shape (n, height, width[, channels]), not {shape}.")
        if not isinstance(self.image_shape, tuple | list) or len(self.image_shape) not in (2, 3):
            raise ValueError(
                f"image_shape must be (height, width[, channels]), not {self.image_shape!r}."
            )
        given = tuple(whole("each side of image_shape", side) for side in self.image_shape)
        if tuple(shape[1:]) not in (given, (math.prod(given),)):
            raise ValueError(f"X has shape {tuple(shape)}, which does not fit image_shape={given}.")
        return given

    @property
    def _convolution(self) -> Blueprint:
        convolution: Blueprint = self._fitted.machine.blueprint["hidden"][0]["convolution"]
        return convolution

    def _flat(self, X: Any, machine: Machine) -> Any:
        X = _with_shape(X)
        expected = machine.blueprint["hidden"][0]["convolution"]["image_shape"]
        if len(X.shape) > 2 and [*X.shape[1:], 1][:3] != expected:
            raise ValueError(
                f"X has images of shape {tuple(X.shape[1:])}, but the model was fitted on "
                f"{tuple(expected)}."
            )
        return _flattened(X)

    def _shaped(self, rows: Any) -> Any:
        shape = self._convolution["example_shape"]
        return rows if len(shape) == 1 else np.asarray(rows).reshape(-1, *shape)

    def _filters(self, by_filter: Array, power: int) -> Array:
        size, channels = self._convolution["filter_size"], self._convolution["image_shape"][2]
        scale = self._fitted.encoding.scale[:channels] ** power
        return read_only(by_filter.T.reshape(-1, size, size, channels) / scale)

    @property
    def components_(self) -> Array:
        """The shared filters W, of shape (n_components, filter_size, filter_size, channels)."""
        return self._filters(as_array(self.machine_.edges["filters.weights"].weights), 1)

    @components_.setter
    def components_(self, value: Any) -> None:
        filters = attributes.checked("components_", value, self.components_)
        scaled = filters * self._fitted.encoding.scale[: filters.shape[-1]]
        with attributes.editing(self._fitted):
            weights = self.machine_.edges["filters.weights"].weights
            attributes.write([weights], scaled.reshape(len(scaled), -1).T)

    @property
    def phi_(self) -> Array:
        """The shared Φ, shaped like ``components_``."""
        return self._filters(self._phi("filters"), 2)

    @property
    def global_components_(self) -> Array:
        """The dense units' W, of shape (n_global, height, width, channels)."""
        dense = attributes.components(self._fitted)
        return read_only(dense.reshape(-1, *self._convolution["image_shape"]))

    def topics(self, n_top: int = 10) -> list[list[str]]:
        """Not defined for shared filters: look at ``components_``."""
        raise ValueError("Shared filters have no named columns. Plot components_ instead.")


def _with_shape(X: Any) -> Any:
    """``X`` with a shape of two axes or more, or the error that any table would get."""
    if not hasattr(X, "shape"):
        with suppress(ValueError):
            if (images := np.asarray(X)).ndim > 2:
                return images
    return X if len(getattr(X, "shape", ())) >= 2 else as_table(X).data


def _flattened(X: Any) -> Any:
    if len(X.shape) <= 2:
        return X
    images = X if hasattr(X, "reshape") else np.asarray(X)
    return images.reshape(X.shape[0], math.prod(X.shape[1:]))
