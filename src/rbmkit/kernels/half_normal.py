"""The density ∝ exp(zt - t²/2) on t ≥ 0: a normal of mean z, truncated at zero."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import half_normal as numba_kernels
from rbmkit.kernels.torch import half_normal as twins

log_mass = dispatch(twins.log_mass, numba_kernels.log_mass)
draw = dispatch(twins.draw, numba_kernels.draw)
mean = twins.mean
