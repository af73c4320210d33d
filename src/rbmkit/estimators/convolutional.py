"""The convolutional spike-and-slab RBM."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import Table, as_table
from rbmkit.data.whitened import WhitenedEncoding
from rbmkit.estimators import attributes, memory
from rbmkit.estimators.arguments import flag, is_auto, number, whole
from rbmkit.estimators.attributes import as_array, read_only
from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.docstrings import with_parameters_of
from rbmkit.estimators.fitted import Array
from rbmkit.estimators.fitting import Design
from rbmkit.estimators.pixel_fills import filled_copies
from rbmkit.estimators.spike_slab import BaseSpikeSlabRBM, SpikeSlabDefaults
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.build import Blueprint
from rbmkit.machine.machine import Machine

# The eigenvalue bounds would need a decomposition of the unrolled weights at every update.
_CONSTRAINTS = ("ball", "phi_scalar", "phi_diagonal", "phi_l1")
_USUAL_FLOOR = 0.3
_WHITENING_BYTES = 32  # For each pair of pixels: four float64 matrices exist together.


def _of_plain_pixels(method: Callable[..., Any]) -> Any:
    """A method whose result is by pixel, and so is refused where the units are not pixels."""

    @functools.wraps(method)
    def checked(self: "ConvSpikeSlabRBM", *arguments: Any, **options: Any) -> Any:
        if isinstance(self._fitted.encoding, WhitenedEncoding):
            raise ValueError(f"{method.__name__} is not defined with whitening.")
        return method(self, *arguments, **options)

    return checked


class ConvolutionalDefaults(SpikeSlabDefaults):
    """Those of the dense model, with a fixed sparsity and some rules for the sphere."""

    def sparsity(self) -> float | None:
        """Filters overlap, so that far more units cover each pixel than in a dense model."""
        return 0.05

    def phi_rate(self, n_updates: int) -> float:
        """On a sphere, a step in all of a global unit's Φ is just D/2 steps in its bias."""
        rate = super().phi_rate(n_updates)
        return rate if self.machine.has_closed_forms else min(rate, 0.05)

    def chain_life(self) -> int:
        """On a sphere, chains from noise take about a tenth of this to settle."""
        return 0 if self.machine.has_closed_forms else 500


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
    whiten : whether the model sees images after ZCA. A number is what is added to the eigenvalues,
        in units of a pixel's variance; True is 0.3, for photographs. ``components_`` then acts on
        whitened images, but samples, fills and scores are still those of your pixels.
    sphere : whether whitened images are scaled to one length, and the model lives on that sphere.
        Their contrast is modelled apart. It needs ``whiten``, and takes the place of the ball.
    constraint : ``"ball"``, ``"phi_scalar"``, ``"phi_diagonal"`` or ``"phi_l1"``.
    radius, fit_mu, fit_phi, features : as for ``SpikeSlabRBM``.
    sparsity : a target ρ for each spike's mean activity. ``"auto"`` is 0.05.
    learning_rate, weight_decay : as for ``SpikeSlabRBM``.
    """

    _defaults = ConvolutionalDefaults

    n_components: int = 64
    _: KW_ONLY
    filter_size: int = 9
    n_global: int = 1000
    image_shape: tuple[int, ...] | None = None
    whiten: bool | float = False
    sphere: bool = False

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
        if floor := self._eigenvalue_floor():
            encoding = self._whitened(encoding, table, floor, sample_weight)
            convolution["whitening"] = floor
        n_filters, n_global = whole("n_components", self.n_components), self.n_global
        layers = [{"name": "filters", "size": n_filters, "convolution": convolution} | slab]
        if whole("n_global", n_global, 0):
            layers.append({"name": "global", "size": int(n_global)} | slab)
        return Design(table, encoding, layers)

    def _eigenvalue_floor(self) -> float | None:
        is_switch = isinstance(self.whiten, bool | np.bool_)
        if flag("sphere", self.sphere) and is_switch and not self.whiten:
            raise ValueError("sphere=True needs whitening: give whiten=True too.")
        if is_switch:
            return _USUAL_FLOOR if self.whiten else None
        return number("whiten", self.whiten)

    def _whitened(
        self, pixels: Encoding, table: Table, floor: float, sample_weight: Any
    ) -> WhitenedEncoding:
        if self.sphere and not is_auto(self.radius):
            raise ValueError("sphere=True takes the place of the ball, so it can have no radius.")
        if self.sphere and pixels.width < 2:
            raise ValueError("sphere=True needs images of at least 2 pixels.")
        work = f"Whitening {pixels.width:,} pixels"
        memory.require(_WHITENING_BYTES * pixels.width**2, work, "Use smaller images.")
        return WhitenedEncoding.over(pixels, table, floor, sample_weight, on_sphere=self.sphere)

    def _adapt_to(self, machine: Machine, rows: Rows) -> None:
        if machine.has_closed_forms:  # A sphere needs no ball.
            super()._adapt_to(machine, rows)

    def _with_estimates(self, flat: Any, n_steps: int, seed: int, *, snap: bool) -> Any:
        if isinstance(encoding := self._fitted.encoding, WhitenedEncoding):
            return self._pixel_fills(encoding, flat, n_steps, seed, 1, snap=snap)[0]
        return super()._with_estimates(flat, n_steps, seed, snap=snap)

    def _with_draws(self, flat: Any, n_steps: int, rng: RandomStream, n_draws: int) -> list[Any]:
        if isinstance(encoding := self._fitted.encoding, WhitenedEncoding):
            return self._pixel_fills(encoding, flat, n_steps, rng, n_draws, snap=True)
        return super()._with_draws(flat, n_steps, rng, n_draws)

    def _pixel_fills(
        self,
        encoding: WhitenedEncoding,
        flat: Any,
        n_steps: int,
        source: int | RandomStream,
        n_copies: int,
        *,
        snap: bool,
    ) -> list[Any]:
        machine, pixels = self._fitted.machine, encoding.pixels
        table = pixels.align(as_table(flat), type(self).__name__)
        rows = Rows(table, pixels, dtype=machine.dtype, device=machine.device)
        standard = torch.cat([*rows.chunks()])
        filled = filled_copies(machine, encoding, standard, n_steps, source, n_copies, self.verbose)
        return [pixels.fill(flat, copy.numpy(force=True), snap=snap) for copy in filled]

    couplings = _of_plain_pixels(BaseRBM.couplings)
    contacts = _of_plain_pixels(BaseRBM.contacts)
    visible_distribution = _of_plain_pixels(BaseSpikeSlabRBM.visible_distribution)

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
