"""A @ B for a dense array A that is mostly zeros: each output row sums the rows of B it selects.

A's nonzeros become bits, 64 to a word. B is copied 64 columns and a band of rows at a time into an
aligned tile that stays in the first-level cache, as BLAS does.
"""

from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from rbmkit.kernels.numba.jit import helper, prange, serial, threaded
from rbmkit.kernels.numba.simd import (
    BLOCK,
    LANES,
    add_scaled,
    load,
    nonzero_mask,
    one_mask,
    store,
    transpose_block,
    zeros,
)

Matrix = NDArray[np.float32]
_ROWS_SAMPLED = 8
# A row's sums are fetched and put back for each band, which takes this many nonzeros to repay.
_LEAST_A_BAND = 12
_MOST_WORDS_A_BAND = 16
# A thread with this many rows of its own repays packing the whole of B for itself.
_ROWS_A_PART = 256
u64 = np.uint64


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
def _row_bits(a: Any) -> Any:
    """Bit j of ``words[w, i]`` is set where a[i, 64w + j] is not 0; and whether those are all 1."""
    n_rows, depth = a.shape
    words, others = np.zeros((-(-depth // LANES), n_rows), np.uint64), u64(0)
    for i in range(n_rows):
        for word in range(len(words)):
            first = min(word * LANES, a.size - i * depth - LANES)  # Stays inside the array.
            lanes, skipped = load(a, i * depth + first), u64(word * LANES - first)
            inside = ~u64(0) >> u64(max(0, (word + 1) * LANES - depth))
            words[word, i] = (nonzero_mask(lanes) >> skipped) & inside
            others |= words[word, i] & ~(one_mask(lanes) >> skipped)
    return words, others == 0


@helper
def _column_bits(a: Any) -> Any:
    """``_row_bits`` of the transpose."""
    words, n_others = np.zeros((-(-len(a) // LANES), a.shape[1]), np.uint64), np.int32(0)
    for i in range(len(a)):
        row, band, bit = a[i], words[i // LANES], u64(1) << u64(i % LANES)
        for j in range(len(row)):
            band[j] |= bit if row[j] != 0 else u64(0)
        for j in range(len(row)):
            n_others = np.int32(n_others | ((row[j] != 0) & (row[j] != 1)))
    return words, n_others == 0


@serial
def _bits(a: Any, transposed: bool) -> Any:
    return _column_bits(a) if transposed else _row_bits(a)


@helper
def _aligned(size: int) -> Any:
    storage = np.empty(size + 16, np.float32)
    return storage[(-np.int64(storage.ctypes.data) % 64) // 4 :]


@helper
def _pack(b: Any, transposed: bool, top: int, bottom: int, first: int, tile: Any) -> None:
    """Rows top to bottom of B and 64 columns from first. ``b`` holds B' if transposed."""
    stride, whole = b.shape[1], bottom - (bottom - top) % BLOCK
    if not transposed:
        for j in range(top, bottom):
            store(tile, (j - top) * LANES, load(b, j * stride + first))
        return
    for lane in range(0, LANES, BLOCK):
        for j in range(top, whole, BLOCK):
            transpose_block(b, (first + lane) * stride + j, stride, tile, (j - top) * LANES + lane)
    for j in range(whole, bottom):
        for lane in range(LANES):
            tile[(j - top) * LANES + lane] = b[first + lane, j]


@helper
def _multiply_panel(left: Any, b: Any, transposed: bool, index: Any, out: Any) -> None:
    words, is_binary, values, row_step, column_step, words_a_band = left
    # The last panel steps back to stay inside B, and writes only the columns that are its own.
    width, depth = out.shape[1], b.shape[1] if transposed else b.shape[0]
    first = min(index * LANES, width - LANES)
    overlap = index * LANES - first
    tile, totals = _aligned(words_a_band * LANES * LANES), _aligned(len(out) * LANES)
    for start in range(0, len(words), words_a_band):
        stop = min(start + words_a_band, len(words))
        _pack(b, transposed, start * LANES, min(stop * LANES, depth), first, tile)
        is_final = stop == len(words) and overlap == 0
        for i in range(u64(len(out))):
            total = load(totals, i * u64(LANES)) if start else zeros()
            for word in range(u64(start), u64(stop)):
                bits, offset = words[word, i], (word - u64(start)) * u64(LANES)
                while bits and is_binary:
                    lanes = load(tile, (offset + trailing_zeros(bits)) * u64(LANES))
                    total = add_scaled(total, np.float32(1), lanes)
                    bits &= bits - u64(1)
                while bits:
                    j = trailing_zeros(bits)
                    value = values[i * u64(row_step) + (word * u64(LANES) + j) * u64(column_step)]
                    total = add_scaled(total, value, load(tile, (offset + j) * u64(LANES)))
                    bits &= bits - u64(1)
            if is_final:
                store(out, i * u64(width) + u64(first), total)
            else:
                store(totals, i * u64(LANES), total)
    for i in range(len(out) if overlap else 0):
        target, finished = out[i, first + overlap :], totals[i * LANES + overlap :]
        for lane in range(len(target)):
            target[lane] = finished[lane]


@threaded
def _multiply(
    words: Any, is_binary: bool, a: Any, a_transposed: bool, words_a_band: int, b: Any,
    transposed: bool, out: Any,
) -> None:  # fmt: skip
    values = a.reshape(-1)
    row_step, column_step = (1, a.shape[1]) if a_transposed else (a.shape[1], 1)
    for index in prange((out.shape[1] + LANES - 1) // LANES):
        left = words, is_binary, values, row_step, column_step, words_a_band
        _multiply_panel(left, b, transposed, np.int64(index), out)


@threaded
def _multiply_by_rows(
    a: Any, words_a_band: int, b: Any, transposed: bool, n_parts: int, out: Any
) -> None:
    for part in prange(n_parts):
        rows = slice(len(a) * np.int64(part) // n_parts, len(a) * (np.int64(part) + 1) // n_parts)
        words, is_binary = _row_bits(a[rows])
        left = words, is_binary, a[rows].reshape(-1), a.shape[1], 1, words_a_band
        for index in range((out.shape[1] + LANES - 1) // LANES):
            _multiply_panel(left, b, transposed, index, out[rows])


def row_major(matrix: Matrix) -> tuple[Matrix, bool]:
    """The matrix or its transpose, whichever is C-ordered, and whether it was the transpose."""
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        return matrix.T, True
    return np.ascontiguousarray(matrix), False


def fits(a: Matrix, b: Matrix) -> bool:
    """Whether each is large enough for one load of 64 values."""
    return bool(a.size >= LANES and b.shape[1] >= LANES)


def sparse_product(a: Matrix, b: Matrix, density: float) -> Matrix:
    """A @ B for float32 matrices that ``fits`` accepts. It is right for any A, fast for sparse.

    ``density``, a guess at the share of nonzeros in A, affects the speed alone.
    """
    out = np.empty((a.shape[0], b.shape[1]), np.float32)
    n_threads, work = torch.get_num_threads(), int(max(density, 0.05) * a.size * b.shape[1] / 4)
    words_a_band = min(1 + int(_LEAST_A_BAND / (LANES * density + 1e-3)), _MOST_WORDS_A_BAND)
    left, is_transposed = row_major(a)
    if not is_transposed and n_threads > 1 and len(a) >= n_threads * _ROWS_A_PART:
        _multiply_by_rows(work, left, words_a_band, *row_major(b), n_threads, out)
    else:
        bits = _bits(left, is_transposed)
        _multiply(work, *bits, left, is_transposed, words_a_band, *row_major(b), out)
    return out
