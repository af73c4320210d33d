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

    Parameters
    ----------
    seed : any integer.
    device : where the draws are made. They are the same on every device.
    row_keys : int64 keys [rows]. A row's draws then follow its key, not its place in the batch.

    Examples
    --------
    >>> rng = RandomStream(0)
    >>> coins = rng.uniform(100, 5) < 0.5
    """

    def __init__(
        self, seed: int, device: torch.device | str = "cpu", row_keys: Tensor | None = None
    ) -> None:
        self.state = twins.scatter(torch.tensor([twins.signed(seed)], device="cpu")).to(device)
        self.row_keys = row_keys

    def counters(self, n_rows: int) -> Tensor:
        """Step the stream. Draw j of a row is a function of its counter plus j.

        Parameters
        ----------
        n_rows : how many counters.

        Returns
        -------
        An int64 tensor [n_rows].

        Examples
        --------
        >>> counters = rng.counters(100)
        """
        return _advance(self.state, self.row_keys, n_rows)

    def uniform(self, n_rows: int, width: int) -> Tensor:
        """Draws from the open interval (0, 1).

        Parameters
        ----------
        n_rows, width : the shape.

        Returns
        -------
        A float32 tensor [n_rows, width].

        Examples
        --------
        >>> on = rng.uniform(*p.shape) < p
        """
        return uniform(self.counters(n_rows), width)

    def normal(self, n_rows: int, width: int) -> Tensor:
        """Standard normal draws.

        Parameters
        ----------
        n_rows, width : the shape.

        Returns
        -------
        A float32 tensor [n_rows, width].

        Examples
        --------
        >>> x = mean + deviation * rng.normal(*mean.shape)
        """
        return normal(self.counters(n_rows), width)
