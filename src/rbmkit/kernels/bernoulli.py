"""Independent 0/1 units with logits ``field + bias``, for a field [rows, N] and a bias [N]."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import bernoulli as numba_kernels
from rbmkit.kernels.torch import bernoulli as twins

mean = dispatch(twins.mean, numba_kernels.mean)
sample = dispatch(twins.sample, numba_kernels.sample)
softplus = dispatch(twins.softplus, numba_kernels.softplus)
log_partition = dispatch(twins.log_partition, numba_kernels.log_partition)
weighted = dispatch(twins.weighted, numba_kernels.weighted)
