"""Cutting normalised patches out of images, and pooling their codes."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import patches as numba_kernels
from rbmkit.kernels.torch import patches as twins

add_pooled = dispatch(twins.add_pooled, numba_kernels.add_pooled)
centred_patches = dispatch(twins.centred_patches, numba_kernels.centred_patches)
