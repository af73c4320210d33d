"""Exact draws under min_count ≤ c ≤ k, by rejection from the tilted independent units.

A try is accepted with probability exp(τ(c - end)) if c is allowed. That needs only the count, so
the units are dealt into small blocks and a try draws one count for each block. The units themselves
are drawn once, given the accepted counts.
"""

import math
from typing import Any

import numpy as np

from rbmkit.kernels.cardinality.tilt import NEGLIGIBLE, solve_tilt
from rbmkit.kernels.jit import helper, prange, threaded
from rbmkit.kernels.random import uniform_at

_BLOCK = 8


@helper
def _block_tables(p: Any, q: Any) -> Any:
    """table[i, c + 1, b]: the probability that c of the first i units of block b are on."""
    real, n_blocks = p.dtype.type, p.shape[1]
    table = np.zeros((_BLOCK + 1, _BLOCK + 2, n_blocks), p.dtype)
    for b in range(n_blocks):
        table[0, 1, b] = 1
    for i in range(_BLOCK):
        for c in range(i + 2):
            for b in range(n_blocks):
                mass = q[i, b] * table[i, c + 1, b] + p[i, b] * table[i, c, b]
                table[i + 1, c + 1, b] = mass if mass > real(NEGLIGIBLE) else real(0)
    return table


@helper
def _draw_counts(tails: Any, counter: int, counts: Any) -> int:
    total = np.int32(0)
    for b in range(len(counts)):
        level, count = uniform_at(counter + b) * tails[0, b], np.int32(0)
        for c in range(1, _BLOCK + 1):
            count = np.int32(count + (level < tails[c, b]))
        counts[b] = count
        total = np.int32(total + count)
    return int(total)


@helper
def _sample_row(logits: Any, min_count: int, k: int, counter: int, max_tries: int, out: Any) -> bool:
    n = len(logits)
    n_blocks = (n + _BLOCK - 1) // _BLOCK
    size = _BLOCK * n_blocks
    flat_p, flat_q = np.empty(size, logits.dtype), np.empty(size, logits.dtype)
    for j in range(size - _BLOCK, size):
        flat_p[j], flat_q[j] = 0, 1
    tilt = solve_tilt(logits, min_count, k, flat_p, flat_q)
    if math.isnan(tilt.mean):
        for j in range(n):
            out[j] = math.nan
        return True
    p = flat_p.reshape(_BLOCK, n_blocks)
    table = _block_tables(p, flat_q.reshape(_BLOCK, n_blocks))
    tails = np.zeros((_BLOCK + 2, n_blocks), logits.dtype)
    for c in range(_BLOCK, -1, -1):
        for b in range(n_blocks):
            tails[c, b] = tails[c + 1, b] + table[_BLOCK, c + 1, b]

    counts, tau = np.empty(n_blocks, np.int32), tilt.pivot + tilt.offset
    for attempt in range(max_tries):
        start = counter + size + attempt * (n_blocks + 1)
        count = _draw_counts(tails, start, counts)
        allowed = min_count <= count <= k
        if allowed and uniform_at(start + n_blocks) < math.exp(tau * (count - tilt.end)):
            break
    else:
        return False

    for j in range(n):
        out[j] = uniform_at(counter + j)
    for i in range(_BLOCK - 1, -1, -1):
        units = out[i * n_blocks : (i + 1) * n_blocks]
        for b in range(len(units)):
            c = np.uint32(counts[b])
            on = units[b] * table[i + 1, c + np.uint32(1), b] < p[i, b] * table[i, c, b]
            units[b] = on
            counts[b] -= on
    return True


@threaded
def rejection_kernel(
    logits: Any, min_count: int, k: int, counters: Any, max_tries: int, out: Any, done: Any
) -> None:
    for row in prange(len(logits)):
        done[row] = _sample_row(logits[row], min_count, k, counters[row], max_tries, out[row])
