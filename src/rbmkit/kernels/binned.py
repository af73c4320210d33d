"""Products with a block-diagonal basis: the bins of each column have statistics of their own."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import binned as numba_kernels
from rbmkit.kernels.torch import binned as twins

N_STATISTICS = numba_kernels.K

statistics = dispatch(twins.statistics, numba_kernels.statistics, dtypes=numba_kernels.DTYPES)
logits = dispatch(twins.logits, numba_kernels.logits, dtypes=numba_kernels.DTYPES)
