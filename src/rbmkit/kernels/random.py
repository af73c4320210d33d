"""Counter-based random numbers: Widynski's Squares generator (arXiv:2004.06278).

Each row of a batch gets a 64-bit counter, and draw j of the row is a pure function of
``counter + j``. So a seed gives the same numbers at any thread count and on any device.
"""

import torch
from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import random as numba_kernels
from rbmkit.kernels.torch import random as twins

_COUNTERS = (torch.int64,)
uniform = dispatch(twins.uniform, numba_kernels.uniform, dtypes=_COUNTERS)
normal = dispatch(twins.normal, numba_kernels.normal, dtypes=_COUNTERS)
_advance = dispatch(twins.advance, numba_kernels.advance, dtypes=_COUNTERS)


class RandomStream:
    """A seeded source of counters. Its whole state is one int64 on the device.

    With ``row_keys``, a row's draws follow its key rather than its place in the batch.
    """

    def __init__(
        self, seed: int, device: torch.device | str = "cpu", row_keys: Tensor | None = None
    ) -> None:
        self.state = twins.scatter(torch.tensor([twins.signed(seed)], device="cpu")).to(device)
        self.row_keys = row_keys

    def counters(self, n_rows: int) -> Tensor:
        """Fresh int64 counters, one for each row."""
        return _advance(self.state, self.row_keys, n_rows)

    def uniform(self, n_rows: int, width: int) -> Tensor:
        return uniform(self.counters(n_rows), width)

    def normal(self, n_rows: int, width: int) -> Tensor:
        return normal(self.counters(n_rows), width)
