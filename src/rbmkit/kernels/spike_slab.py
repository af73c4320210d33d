"""The element-wise work of spike-and-slab units. Arrays are [rows, N]; log α and μ are [N]."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import spike_slab as numba_kernels
from rbmkit.kernels.torch import spike_slab as twins

drive = dispatch(twins.drive, numba_kernels.drive)
independent_mean = dispatch(twins.independent_mean, numba_kernels.independent_mean)
sample_slabs = dispatch(twins.sample_slabs, numba_kernels.sample_slabs)
weighted_moments = dispatch(twins.weighted_moments, numba_kernels.weighted_moments)
fix_gauge = dispatch(twins.fix_gauge, numba_kernels.fix_gauge)
