"""The Squares generator of ``rbmkit.kernels.random``, in int64 arithmetic that wraps."""

import math

import torch
from torch import Tensor

from rbmkit.kernels.squares import GOLDEN, MIX_A, MIX_B, SQUARES_KEY, UNIFORM_BITS


def signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _shift_right(x: Tensor, bits: int) -> Tensor:
    """The logical shift, which torch lacks for int64."""
    return (x >> bits) & ((1 << (64 - bits)) - 1)


def scatter(x: Tensor) -> Tensor:
    x = (x ^ _shift_right(x, 30)) * signed(MIX_A)
    x = (x ^ _shift_right(x, 27)) * signed(MIX_B)
    return x ^ _shift_right(x, 31)


def advance(state: Tensor, row_keys: Tensor | None, n_rows: int) -> Tensor:
    """Step a stream's ``state`` [1] in place, and return a counter for each row."""
    state += signed(GOLDEN)
    keys = torch.arange(n_rows, device=state.device) if row_keys is None else row_keys
    return scatter(scatter(state) + keys * signed(GOLDEN))


def uniform(counters: Tensor, width: int) -> Tensor:
    """Float32 draws from (0, 1), ``width`` for each of the rows' int64 counters."""
    y = (counters[:, None] + torch.arange(width, device=counters.device)) * signed(SQUARES_KEY)
    z = y + signed(SQUARES_KEY)
    x = y
    for addend in (y, z, y):
        x = x * x + addend
        x = _shift_right(x, 32) | (x << 32)
    return (_shift_right(x * x + z, 64 - UNIFORM_BITS).float() + 0.5).mul(2.0**-UNIFORM_BITS)


def normal(counters: Tensor, width: int) -> Tensor:
    """Float32 standard normal draws, ``width`` for each of the rows' int64 counters."""
    return math.sqrt(2.0) * torch.erfinv(2 * uniform(counters, width) - 1)
