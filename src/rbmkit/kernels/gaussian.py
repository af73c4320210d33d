"""Gaussian draws from natural parameters, and the Metropolis step that keeps them in a ball."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import gaussian as numba_kernels
from rbmkit.kernels.torch import gaussian as twins

sample = dispatch(twins.sample, numba_kernels.sample)
pull_in = dispatch(twins.pull_in, numba_kernels.pull_in)
wall_step = dispatch(twins.wall_step, numba_kernels.wall_step)
wall_energy = twins.wall_energy
