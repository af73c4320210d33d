"""Exact draws under min_count ≤ c ≤ k, by rejection from the tilted independent units.

A try is accepted with probability exp(τ(c - end)) if c is allowed. That needs only the count, so
the units are dealt into small blocks and a try draws one count for each block. The units themselves
are drawn once, given the accepted counts.
"""

import math
from typing import Any

import numpy as np

from rbmkit.kernels.cardinality.tilt import NEGLIGIBLE, padded, solve_tilt
from rbmkit.kernels.jit import helper, prange, threaded
from rbmkit.kernels.random import u64, uniform_at

_BLOCK = 8


@helper
def _block_tables(p: Any, q: Any, n_blocks: int) -> Any:
    """Unit i of block b is unit i·n_blocks + b. ``table[i, c + 1, b]`` is the probability that c
    of the block's first i units are on, and ``table[-1, c, b]`` that c or more of them all are.
    """
    # The block size is worked out here because a constant one would be unrolled at great length.
    real, size = p.dtype.type, len(p) // n_blocks
    table = np.empty((size + 2, size + 2, n_blocks), p.dtype)
    for j in range(table.size):
        table.flat[j] = 0
    for b in range(n_blocks):
        table[0, 1, b] = 1
    for i in range(size):
        for c in range(i + 2):
            for b in range(n_blocks):
                j = u64(i * n_blocks + b)
                mass = q[j] * table[i, c + 1, b] + p[j] * table[i, c, b]
                table[i + 1, c + 1, b] = mass if mass > real(NEGLIGIBLE) else real(0)
    for c in range(size, -1, -1):
        for b in range(n_blocks):
            table[size + 1, c, b] = table[size + 1, c + 1, b] + table[size, c + 1, b]
    return table


@helper
def _fill_uniform(counter: int, out: Any) -> None:
    for j in range(len(out)):
        out[j] = uniform_at(counter + j)


@helper
def _draw_counts(table: Any, uniforms: Any, counts: Any) -> int:
    total = np.int32(0)
    for b in range(len(counts)):
        level, count = uniforms[b] * table[_BLOCK + 1, 0, b], np.int32(0)
        for c in range(1, _BLOCK + 1):
            count = np.int32(count + (level < table[_BLOCK + 1, c, b]))
        counts[b] = count
        total = np.int32(total + count)
    return int(total)


@helper
def _draw_units(table: Any, p: Any, counts: Any, units: Any) -> None:
    """Turn uniforms into units, given each block's count."""
    n_blocks = len(counts)
    for i in range(len(p) // n_blocks - 1, -1, -1):
        for b in range(n_blocks):
            j, c = u64(i * n_blocks + b), u64(counts[b])
            on = units[j] * table[u64(i + 1), c + u64(1), b] < p[j] * table[u64(i), c, b]
            units[j] = on
            counts[b] -= on


@helper
def _sample_row(row: Any, min_count: int, k: int, counter: int, max_tries: int, out: Any) -> bool:
    logits = padded(row)
    p, q = np.empty(len(logits), row.dtype), np.empty(len(logits), row.dtype)
    tilt = solve_tilt(logits, len(row), min_count, k, p, q)
    if math.isnan(tilt.mean):
        return False
    n_blocks, tau = len(p) // _BLOCK, tilt.pivot + tilt.offset
    table = _block_tables(p, q, n_blocks)
    counts, uniforms = np.empty(n_blocks, np.int32), np.empty(n_blocks, row.dtype)
    for _ in range(max_tries):
        _fill_uniform(counter, uniforms)
        counter += n_blocks + 1
        count = _draw_counts(table, uniforms, counts)
        if min_count <= count <= k and uniform_at(counter - 1) < math.exp(tau * (count - tilt.end)):
            units = logits
            _fill_uniform(counter, units)
            _draw_units(table, p, counts, units)
            for j in range(len(out)):
                out[j] = units[j]
            return True
    return False


@threaded
def rejection_kernel(
    logits: Any, min_count: int, k: int, counters: Any, max_tries: int, out: Any, done: Any
) -> None:
    for row in prange(len(logits)):
        done[row] = _sample_row(logits[row], min_count, k, counters[row], max_tries, out[row])
