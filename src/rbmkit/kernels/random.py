"""Counter-based random numbers: Widynski's Squares generator (arXiv:2004.06278).

Each row of a batch gets a 64-bit counter, and draw j of the row is a pure function of
``counter + j``. So a seed gives the same numbers at any thread count and on any device.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.fastmath import f32, log
from rbmkit.kernels.jit import helper, prange, scalar, serial, threaded

SQUARES_KEY = 0xC8E4FD154CE32F6D
# The constants of SplitMix64, which scatters the rows' counters over the 64-bit range.
_GOLDEN, _MIX_A, _MIX_B = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_UNIFORM_BITS = 23  # The most for which the cell's midpoint is a float32 strictly inside (0, 1).
u64 = np.uint64


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


@scalar
def uniform_at(counter: Any) -> Any:
    """The float32 in (0, 1) that belongs to an int64 counter."""
    y = u64(counter) * u64(SQUARES_KEY)
    z = y + u64(SQUARES_KEY)
    x = y * y + y
    x = (x >> u64(32)) | (x << u64(32))
    x = x * x + z
    x = (x >> u64(32)) | (x << u64(32))
    x = x * x + y
    x = (x >> u64(32)) | (x << u64(32))
    cell = np.int32((x * x + z) >> u64(64 - _UNIFORM_BITS))
    return (f32(cell) + f32(0.5)) * f32(2.0**-_UNIFORM_BITS)


@scalar
def normal_at(counter: Any) -> Any:
    """The standard normal quantile of ``uniform_at(counter)``, by Giles's (2011) erfinv."""
    x = f32(2.0) * uniform_at(counter) - f32(1.0)
    w = -log((f32(1.0) - x) * (f32(1.0) + x))
    c = w - f32(2.5)
    centre = f32(-3.5233877e-06) + c * (f32(3.43273939e-07) + c * f32(2.81022636e-08))
    centre = f32(0.00021858087) + c * (f32(-4.39150654e-06) + c * centre)
    centre = f32(-0.00417768164) + c * (f32(-0.00125372503) + c * centre)
    centre = f32(1.50140941) + c * (f32(0.246640727) + c * centre)
    t = np.sqrt(abs(w)) - f32(3.0)
    tail = f32(0.00134934322) + t * (f32(0.000100950558) + t * f32(-0.000200214257))
    tail = f32(0.00573950773) + t * (f32(-0.00367342844) + t * tail)
    tail = f32(0.00943887047) + t * (f32(-0.0076224613) + t * tail)
    tail = f32(2.83297682) + t * (f32(1.00167406) + t * tail)
    return f32(math.sqrt(2.0)) * x * (centre if w < f32(5.0) else tail)


@scalar
def _scatter(x: Any) -> Any:
    x = (x ^ (x >> u64(30))) * u64(_MIX_A)
    x = (x ^ (x >> u64(27))) * u64(_MIX_B)
    return x ^ (x >> u64(31))


@serial
def next_counters(state: Any, row_keys: Any, out: Any) -> None:
    state[0] = np.int64(u64(state[0]) + u64(_GOLDEN))
    step_key = _scatter(u64(state[0]))
    for row in range(len(out)):
        key = row_keys[row] if len(row_keys) else row
        out[row] = np.int64(_scatter(step_key + u64(key) * u64(_GOLDEN)))


@helper
def _fill_row(counter: Any, gaussian: bool, out: Any) -> None:
    if gaussian:
        for j in range(len(out)):
            out[j] = normal_at(counter + j)
    else:
        for j in range(len(out)):
            out[j] = uniform_at(counter + j)


@threaded
def _fill(counters: Any, gaussian: bool, out: Any) -> None:
    for row in prange(len(out)):
        _fill_row(counters[row], gaussian, out[row])


def _shift_right(x: Tensor, bits: int) -> Tensor:
    """The logical shift, which torch lacks for int64."""
    return (x >> bits) & ((1 << (64 - bits)) - 1)


def _scatter_portable(x: Tensor) -> Tensor:
    x = (x ^ _shift_right(x, 30)) * _signed(_MIX_A)
    x = (x ^ _shift_right(x, 27)) * _signed(_MIX_B)
    return x ^ _shift_right(x, 31)


def uniform_portable(counters: Tensor, width: int) -> Tensor:
    y = (counters[:, None] + torch.arange(width, device=counters.device)) * _signed(SQUARES_KEY)
    z = y + _signed(SQUARES_KEY)
    x = y
    for addend in (y, z, y):
        x = x * x + addend
        x = _shift_right(x, 32) | (x << 32)
    return (_shift_right(x * x + z, 64 - _UNIFORM_BITS).float() + 0.5).mul(2.0**-_UNIFORM_BITS)


def normal_portable(counters: Tensor, width: int) -> Tensor:
    return math.sqrt(2.0) * torch.erfinv(2 * uniform_portable(counters, width) - 1)


def _filled(counters: Tensor, width: int, gaussian: bool) -> Tensor:
    out = np.empty((len(counters), width), np.float32)
    _fill(30 * out.size, counters.contiguous().numpy(), gaussian, out)
    return torch.from_numpy(out)


def uniform(counters: Tensor, width: int) -> Tensor:
    """Float32 draws from (0, 1), ``width`` for each of the rows' int64 counters."""
    return _filled(counters, width, False) if counters.is_cpu else uniform_portable(counters, width)


def normal(counters: Tensor, width: int) -> Tensor:
    """Float32 standard normal draws, ``width`` for each of the rows' int64 counters."""
    return _filled(counters, width, True) if counters.is_cpu else normal_portable(counters, width)


_NO_KEYS = np.empty(0, np.int64)


class RandomStream:
    """A seeded source of counters. Its whole state is one int64 on the device.

    With ``row_keys``, a row's draws follow its key rather than its place in the batch.
    """

    def __init__(
        self, seed: int, device: torch.device | str = "cpu", row_keys: Tensor | None = None
    ) -> None:
        self.state = _scatter_portable(torch.tensor([_signed(seed)])).to(device)
        self.row_keys = row_keys

    def counters(self, n_rows: int) -> Tensor:
        """Fresh int64 counters, one for each row."""
        if not self.state.is_cpu:
            return self.counters_portable(n_rows)
        out = np.empty(n_rows, np.int64)
        keys = _NO_KEYS if self.row_keys is None else self.row_keys.numpy()
        assert len(keys) in (0, n_rows)
        next_counters(self.state.numpy(), keys, out)
        return torch.from_numpy(out)

    def counters_portable(self, n_rows: int) -> Tensor:
        self.state += _signed(_GOLDEN)
        keys = self.row_keys
        if keys is None:
            keys = torch.arange(n_rows, device=self.state.device)
        return _scatter_portable(_scatter_portable(self.state) + keys * _signed(_GOLDEN))

    def uniform(self, n_rows: int, width: int) -> Tensor:
        return uniform(self.counters(n_rows), width)

    def normal(self, n_rows: int, width: int) -> Tensor:
        return normal(self.counters(n_rows), width)
