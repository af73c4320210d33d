"""Matrix products, each sent to the fastest routine for its operands."""

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import products as numba_kernels
from rbmkit.kernels.torch import products as twins

matmul = dispatch(twins.matmul, numba_kernels.matmul)
