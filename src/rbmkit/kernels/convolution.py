"""The transposed convolution of maps that are mostly zeros."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import convolution as numba_kernels
from rbmkit.kernels.torch import convolution as twins

stamp_filters = dispatch(twins.stamp_filters, numba_kernels.stamp_filters)
