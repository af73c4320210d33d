"""One-hot draws from the softmax of each block of a row."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.numba.fastmath import exp, f32
from rbmkit.kernels.numba.jit import helper, prange, threaded
from rbmkit.kernels.numba.random import uniform_at


@helper
def _sample_row(logits: Any, starts: Any, counter: Any, out: Any) -> None:
    for block in range(len(starts) - 1):
        units = slice(starts[block], starts[block + 1])
        given, shifted = logits[units], out[units]
        top = given[0]
        for j in range(len(given)):
            top = max(top, given[j])
        for j in range(len(given)):
            shifted[j] = given[j] - top
    for j in range(len(out)):
        out[j] = exp(out[j])
    for block in range(len(starts) - 1):
        odds = out[starts[block] : starts[block + 1]]
        total = f32(0.0)
        for j in range(len(odds)):
            total += odds[j]
        remaining = uniform_at(counter + block) * total
        chosen = 0
        for j in range(len(odds)):
            remaining -= odds[j]
            chosen += remaining > 0
            odds[j] = 0
        odds[min(chosen, len(odds) - 1)] = 1


@threaded
def _sample(logits: Any, starts: Any, counters: Any, out: Any) -> None:
    for row in prange(len(out)):
        _sample_row(logits[row], starts, counters[row], out[row])


def sample(logits: Tensor, starts: Tensor, owner: Tensor, counters: Tensor) -> Tensor:
    values = logits.contiguous().numpy()
    out = np.empty(values.shape, np.float32)
    _sample(40 * out.size, values, starts.numpy(), counters.numpy(), out)
    return torch.from_numpy(out)
