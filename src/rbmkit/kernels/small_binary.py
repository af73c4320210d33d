"""A small binary machine's sweeps, its gradient, or both in one call, where ``takes`` allows.

Their twins are the methods of the plain machine.
"""

from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import small_binary as numba_kernels
from rbmkit.kernels.numba.small_binary import MOST_WEIGHTS, contrast, gradient, sweep

__all__ = ["MOST_WEIGHTS", "contrast", "gradient", "sweep", "takes"]


def _takes(rows: Tensor, weights: Tensor, *others: Tensor, n_more: int = 0) -> bool:
    """Whether the fused calls can serve these rows and ``n_more``. They also read ``others``."""
    return False


takes = dispatch(_takes, numba_kernels.takes)
