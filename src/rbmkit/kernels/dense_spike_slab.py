"""A dense spike-and-slab update's gradient and sweep in one call, where ``takes`` allows.

Their twins are the methods of the plain machine.
"""

from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import dense_spike_slab as numba_kernels
from rbmkit.kernels.numba.dense_spike_slab import Tensors, contrast

__all__ = ["Tensors", "contrast", "takes"]


def _takes(rows: Tensor, weights: Tensor, *others: Tensor) -> bool:
    """Whether the fused call can serve these rows. It also reads ``others``."""
    return False


takes = dispatch(_takes, numba_kernels.takes)
