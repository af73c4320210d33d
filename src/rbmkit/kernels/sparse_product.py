"""A @ B for a dense array A that is mostly zeros: each output row sums the rows of B it selects.

B is copied 64 columns at a time into an aligned panel that stays in cache, as BLAS does.
"""

from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from rbmkit.kernels.jit import helper, prange, serial, threaded
from rbmkit.kernels.simd import (
    BLOCK,
    LANES,
    add_scaled,
    load,
    nonzero_mask,
    store,
    transpose_block,
    zeros,
)

Matrix = NDArray[np.float32]
_ROWS_SAMPLED = 8
_BAND, _LEAST_A_BAND = 160, 12  # Rows of B, and nonzeros in a row of A.
# A thread with this many rows of its own repays packing the whole of B for itself.
_ROWS_A_PART = 256


@serial
def sampled_density(a: Any) -> float:
    """The share of nonzeros in a few evenly spaced rows."""
    rows = range(0, len(a), max(1, len(a) // _ROWS_SAMPLED))
    count = 0
    for i in rows:
        for j in range(a.shape[1]):
            count += a[i, j] != 0
    return float(count / (len(rows) * a.shape[1]))


@helper
def _compress_rows(a: Any) -> Any:
    """The nonzeros as (row starts, columns, values), in the layout of CSR."""
    n_rows, width = a.shape
    flat = a.ravel()
    count = 0
    for cell in range(len(flat)):
        count += flat[cell] != 0
    starts = np.zeros(n_rows + 1, np.int64)
    columns, values = np.empty(count + 1, np.int32), np.empty(count + 1, np.float32)
    at = np.uint64(0)
    one = np.uint64(1)
    for i in range(n_rows):
        whole = width - width % LANES
        for first in range(0, whole, LANES):
            mask = nonzero_mask(load(flat, i * width + first))
            while mask:
                j = np.uint64(first) + trailing_zeros(mask)
                columns[at], values[at] = j, a[i, j]
                at += one
                mask &= mask - one
        for last in range(whole, width):
            columns[at], values[at] = last, a[i, last]
            at += np.uint64(a[i, last] != 0)
        starts[i + 1] = at
    return starts, columns, values


@serial
def _compress(a: Any, transposed: bool) -> Any:
    starts, columns, values = _compress_rows(a)
    if not transposed:
        return starts, columns, values
    ends = np.zeros(a.shape[1] + 2, np.int64)
    for at in range(starts[-1]):
        ends[np.uint64(columns[at] + 2)] += 1
    for j in range(1, len(ends)):
        ends[j] += ends[j - 1]
    rows, moved = np.empty_like(columns), np.empty_like(values)
    for i in range(len(a)):
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            column = np.uint64(columns[at] + 1)
            place = np.uint64(ends[column])
            rows[place], moved[place] = i, values[at]
            ends[column] += 1
    return ends[:-1], rows, moved


@helper
def _aligned(size: int) -> Any:
    storage = np.empty(size + 16, np.float32)
    return storage[(-np.int64(storage.ctypes.data) % 64) // 4 :]


@helper
def _pack_panel(b: Any, transposed: bool, first: int) -> Any:
    """Columns first to first + 63 of B, flat and aligned. ``b`` holds B' if transposed."""
    depth = b.shape[1] if transposed else b.shape[0]
    panel = _aligned(depth * LANES)
    if not transposed:
        for j in range(depth):
            store(panel, j * LANES, load(b, j * b.shape[1] + first))
        return panel
    for lane in range(0, LANES, BLOCK):
        for block_start in range(0, depth, BLOCK):
            j = min(block_start, depth - BLOCK)
            transpose_block(b, (first + lane) * depth + j, depth, panel, j * LANES + lane)
    return panel


@helper
def _multiply_panel(
    starts: Any, columns: Any, values: Any, b: Any, transposed: bool, index: Any, out: Any
) -> None:
    # The last panel steps back to stay inside B, and writes only the columns that are its own.
    width = out.shape[1]
    first = min(index * LANES, width - LANES)
    overlap = index * LANES - first
    panel = _pack_panel(b, transposed, first)
    depth = b.shape[1] if transposed else b.shape[0]
    totals, cursors = _aligned(len(out) * LANES), starts[:-1].astype(np.uint64)
    # A band of the panel fits the first-level cache. It pays only if each row uses enough of it.
    n_bands = max(1, min(-(-depth // _BAND), starts[-1] // (len(out) * _LEAST_A_BAND)))
    for band in range(n_bands):
        limit = depth * (band + 1) // n_bands
        for i in range(len(out)):
            total = load(totals, i * LANES) if band else zeros()
            at, end = cursors[i], np.uint64(starts[i + 1])
            while at < end and columns[at] < limit:
                total = add_scaled(total, values[at], load(panel, columns[at] * LANES))
                at += np.uint64(1)
            cursors[i] = at
            if band == n_bands - 1 and overlap == 0:
                store(out, i * width + first, total)
            else:
                store(totals, i * LANES, total)
    for i in range(len(out) if overlap else 0):
        own, finished = out[i, first + overlap :], totals[i * LANES + overlap :]
        for lane in range(len(own)):
            own[lane] = finished[lane]


@threaded
def _multiply(starts: Any, columns: Any, values: Any, b: Any, transposed: bool, out: Any) -> None:
    for index in prange((out.shape[1] + LANES - 1) // LANES):
        _multiply_panel(starts, columns, values, b, transposed, np.int64(index), out)


@threaded
def _multiply_by_rows(a: Any, b: Any, transposed: bool, n_parts: int, out: Any) -> None:
    for part in prange(n_parts):
        own = slice(len(a) * np.int64(part) // n_parts, len(a) * (np.int64(part) + 1) // n_parts)
        starts, columns, values = _compress_rows(a[own])
        for index in range((out.shape[1] + LANES - 1) // LANES):
            _multiply_panel(starts, columns, values, b, transposed, index, out[own])


def row_major(matrix: Matrix) -> tuple[Matrix, bool]:
    """The matrix or its transpose, whichever is C-ordered, and whether it was the transpose."""
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        return matrix.T, True
    return np.ascontiguousarray(matrix), False


def fits(a: Matrix, b: Matrix) -> bool:
    """Whether B is large enough for one panel."""
    return bool(a.shape[1] >= BLOCK and b.shape[1] >= LANES)


def sparse_product(a: Matrix, b: Matrix) -> Matrix:
    """A @ B for float32 matrices that ``fits`` accepts. It is right for any A, fast for sparse."""
    out = np.empty((a.shape[0], b.shape[1]), np.float32)
    n_threads = torch.get_num_threads()
    if a.flags.c_contiguous and n_threads > 1 and len(a) >= n_threads * _ROWS_A_PART:
        _multiply_by_rows(a.size * b.shape[1] // 32, a, *row_major(b), n_threads, out)
        return out
    starts, columns, values = _compress(*row_major(a))
    _multiply(len(values) * b.shape[1] // 4, starts, columns, values, *row_major(b), out)
    return out
