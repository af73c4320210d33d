"""A small binary machine's sweeps and gradient in one call, since calls are most of their cost.

It strings together the rows of the other kernels, and makes the draws that they would.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.dispatch import is_native
from rbmkit.kernels.numba.bernoulli import mean_row, sample_row, weigh
from rbmkit.kernels.numba.jit import helper, serial
from rbmkit.kernels.numba.products import MIN_WORK, TINY_WORK
from rbmkit.kernels.numba.random import next_counters
from rbmkit.kernels.random import RandomStream

_LEAST_ROWS_A_BLOCK = 16


@helper
def _product(rows: Any, matrix: Any) -> Any:
    """In blocks so small that BLAS stays on one thread."""
    out, block = np.empty((len(rows), matrix.shape[1]), np.float32), TINY_WORK // matrix.size
    for start in range(0, len(rows), block):
        np.dot(rows[start : start + block], matrix, out[start : start + block])
    return out


@helper
def _sample(field: Any, bias: Any, state: Any) -> Any:
    counters, out = np.empty(len(field), np.int64), np.empty_like(field)
    next_counters(state, counters[:0], counters)
    for row in range(len(out)):
        sample_row(field[row], bias, counters[row], out[row])
    return out


@helper
def _sweep(field: Any, w: Any, a: Any, b: Any, state: Any) -> Any:
    return _sample(_product(_sample(field, b, state), w.T), a, state)


@helper
def _add_rows(total: Any, weights: Any, rows: Any) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        for j in range(len(total)):
            total[j] += weight * rows[row, j]


@serial
def _contrast(
    n_sweeps: int, w: Any, a: Any, b: Any, batch: Any, chains: Any, signed: Any, shares: Any,
    state: Any,
) -> Any:  # fmt: skip
    is_aligned = batch.shape[1] == chains.shape[1] == len(a) and len(shares) == len(batch)
    if not is_aligned or len(signed) != len(batch) + len(chains):
        raise ValueError("The rows do not fit their weights or the machine.")
    for _ in range(n_sweeps - 1):
        chains = _sweep(_product(chains, w), w, a, b, state)
    v = np.empty((len(signed), len(a)), np.float32)
    for row in range(len(v)):
        source = batch[row] if row < len(batch) else chains[row - len(batch)]
        for i in range(len(a)):
            v[row, i] = source[i]
    field = _product(v, w)
    means, weighted = np.empty_like(field), np.empty_like(field)
    for row in range(len(v)):
        mean_row(field[row], b, means[row])
    of_a, of_b, activity = np.zeros_like(a), np.zeros_like(b), np.zeros_like(b)
    weigh(means, signed, weighted, of_b)
    _add_rows(of_a, signed, v)
    _add_rows(activity, shares, means)
    block = TINY_WORK // w.size
    of_w = np.dot(v[:block].T, weighted[:block])
    for start in range(block, len(v), block):
        of_w += np.dot(v[start : start + block].T, weighted[start : start + block])
    return of_w, of_a, of_b, activity, _sweep(field[len(batch) :], w, a, b, state)


class SmallBinary:
    """PCD on up to ``max_rows`` rows of data and chains together.

    ``parameters`` are the live W, a and b, in that order, under the names that their gradients get.
    """

    def __init__(self, parameters: dict[str, Tensor]) -> None:
        self._names, (weights, *_) = list(parameters), parameters.values()
        suits = is_native(weights) and weights.numel() * _LEAST_ROWS_A_BLOCK <= TINY_WORK
        self.max_rows = MIN_WORK // weights.numel() if suits else 0
        self._arrays = [p.numpy() for p in parameters.values() if suits]

    def contrast(
        self,
        batch: Tensor,
        chains: Tensor,
        row_weights: tuple[Tensor, Tensor],
        n_sweeps: int,
        stream: RandomStream,
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The gradients of W, a and b, the batch's mean activity, and the chains' next state.

        ``row_weights`` are the signed ones of all rows, and the batch's own for the activity. The
        gradient sees the chains before the last of their ``n_sweeps`` sweeps.
        """
        given = [own.contiguous().numpy() for own in (batch, chains, *row_weights, stream.state)]
        found = _contrast(n_sweeps, *self._arrays, *given)
        *gradients, activity, chains = map(torch.from_numpy, found)
        return dict(zip(self._names, gradients, strict=True)), activity, chains
