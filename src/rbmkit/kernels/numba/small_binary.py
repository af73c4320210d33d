"""A small binary machine's sweeps in one call, and its gradient in another.

Calls are most of their cost. Each strings together the rows of the other kernels, and makes the
draws that they would.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.numba.bernoulli import mean_row, sample_row, weigh
from rbmkit.kernels.numba.jit import helper, serial
from rbmkit.kernels.numba.products import MIN_WORK, TINY_WORK
from rbmkit.kernels.numba.random import next_counters

MOST_WEIGHTS = TINY_WORK // 16  # Leaves a block of a product at least 16 rows.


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
def _sweeps(field: Any, w: Any, a: Any, b: Any, n_sweeps: int, state: Any) -> Any:
    if field.shape[1] != len(b):
        raise ValueError("The inputs do not fit the hidden units.")
    v = _sweep(field, w, a, b, state)
    for _ in range(n_sweeps - 1):
        v = _sweep(_product(v, w), w, a, b, state)
    return v


@helper
def _weighted_sums(v: Any, means: Any, row_weights: Any) -> Any:
    if not len(v) == len(means) == len(row_weights):
        raise ValueError("The rows do not fit their weights.")
    weighted = np.empty_like(means)
    of_a, of_b = np.zeros(v.shape[1], np.float32), np.zeros(means.shape[1], np.float32)
    weigh(means, row_weights, weighted, of_b)
    _add_rows(of_a, row_weights, v)
    block = TINY_WORK // (len(of_a) * len(of_b))
    of_w = np.dot(v[:block].T, weighted[:block])
    for start in range(block, len(v), block):
        of_w += np.dot(v[start : start + block].T, weighted[start : start + block])
    return of_w, of_a, of_b


@serial
def _gradient(v: Any, means: Any, row_weights: Any) -> Any:
    return _weighted_sums(v, means, row_weights)


@serial
def _contrast(
    positive: Any, negative: Any, signed: Any, shares: Any, w: Any, a: Any, b: Any, state: Any,
    chains: Any,
) -> Any:  # fmt: skip
    is_aligned = positive.shape[1] == chains.shape[1] == len(a) and negative.shape == chains.shape
    if not is_aligned or len(shares) != len(positive):
        raise ValueError("The rows do not fit their weights or the machine.")
    v = np.empty((len(positive) + len(negative), len(a)), np.float32)
    for row in range(len(v)):
        source = positive[row] if row < len(positive) else negative[row - len(positive)]
        for i in range(len(a)):
            v[row, i] = source[i]
    field = _product(v, w)
    means, activity = np.empty_like(field), np.zeros_like(b)
    for row in range(len(v)):
        mean_row(field[row], b, means[row])
    _add_rows(activity, shares, means)
    of_w, of_a, of_b = _weighted_sums(v, means, signed)
    moved = _sweep(field[len(positive) :], w, a, b, state)
    for row in range(len(chains)):
        for i in range(len(a)):
            chains[row, i] = moved[row, i]
    return of_w, of_a, of_b, activity


def takes(rows: Tensor, weights: Tensor, *others: Tensor, n_more: int = 0) -> bool:
    """Whether these are few enough rows, of the right width, for the kernels below."""
    (n_rows, width), (n_visible, n_hidden) = rows.shape, weights.shape
    return width == n_visible and 0 < (n_rows + n_more) * width * n_hidden <= MIN_WORK


def sweep(field: Tensor, w: Tensor, a: Tensor, b: Tensor, n_sweeps: int, state: Tensor) -> Tensor:
    """Visible rows after one or more sweeps from those whose hidden input is ``field``."""
    given = field.contiguous().numpy(), w.numpy(), a.numpy(), b.numpy()
    return torch.from_numpy(_sweeps(*given, n_sweeps, state.numpy()))


def gradient(v: Tensor, means: Tensor, row_weights: Tensor) -> list[Tensor]:
    """The weighted sums of v h', of v and of h, for rows ``v`` and their hidden ``means``."""
    found = _gradient(v.contiguous().numpy(), means.numpy(), row_weights.contiguous().numpy())
    return [torch.from_numpy(array) for array in found]


def contrast(
    positive: Tensor,
    negative: Tensor,
    row_weights: tuple[Tensor, Tensor],
    parameters: tuple[Tensor, Tensor, Tensor],
    state: Tensor,
    chains: Tensor,
) -> Iterator[Tensor]:
    """``gradient`` of positive rows over negative ones, then the positive rows' mean activity.

    ``row_weights`` are the signed ones of all rows, and the positive rows' own. ``parameters`` are
    W, a and b. One sweep of the negative rows is written into ``chains``.
    """
    (signed, shares), (w, a, b), moved = row_weights, parameters, chains.numpy()
    rows = positive.contiguous().numpy(), moved if negative is chains else negative.numpy()
    given = signed.numpy(), shares.numpy(), w.numpy(), a.numpy(), b.numpy(), state.numpy()
    return map(torch.from_numpy, _contrast(*rows, *given, moved))
