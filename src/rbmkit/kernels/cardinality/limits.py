"""Log-partition, marginals and covariance under min_count ≤ c ≤ k, from the count's spectrum.

At frequency θ the units are independent, with complex means p_j + r_j, where
r_j = p_j q_j ((p_j - q_j)(1 - cos θ) + i sin θ) / (1 - 2 p_j q_j (1 - cos θ)).
Each moment is that mixture's, weighted by the frequencies' shares.
"""

import math
from typing import Any

import numpy as np

from rbmkit.kernels.cardinality.spectrum import (
    GROUP,
    SHARE_IMAG,
    SHARE_REAL,
    SINE,
    VERSINE,
    count_spectrum,
)
from rbmkit.kernels.cardinality.tilt import log_scale, padded, solve_tilt
from rbmkit.kernels.jit import helper, prange, scalar, threaded


@scalar
def _coefficients(spectrum: Any, m: int) -> Any:
    """(a, b, d) for which Re(share · r) = pq (a (p - q) + b) / (1 - d pq)."""
    v = spectrum[VERSINE, m]
    return v * spectrum[SHARE_REAL, m], -spectrum[SINE, m] * spectrum[SHARE_IMAG, m], v + v


@scalar
def _two_terms(first: Any, second: Any, lean: Any, spread: Any, one: Any) -> Any:
    """Two frequencies over a common denominator, since division is the slow step."""
    below_first, below_second = one - first[2] * spread, one - second[2] * spread
    above = (first[0] * lean + first[1]) * below_second
    return (above + (second[0] * lean + second[1]) * below_first) / (below_first * below_second)


@helper
def _shifts(p: Any, q: Any, spectrum: Any, out: Any) -> None:
    """Each marginal minus its p."""
    one = p.dtype.type(1)
    for j in range(len(p)):
        out[j] = 0
    for m in range(0, spectrum.shape[1], GROUP):
        a, b = _coefficients(spectrum, m), _coefficients(spectrum, m + 1)
        c, d = _coefficients(spectrum, m + 2), _coefficients(spectrum, m + 3)
        for j in range(len(p)):
            lean, spread = p[j] - q[j], p[j] * q[j]
            terms = _two_terms(a, b, lean, spread, one) + _two_terms(c, d, lean, spread, one)
            out[j] += spread * terms


@helper
def _moments_row(row: Any, min_count: int, k: int, marginals: Any) -> float:
    """Fill ``marginals``, or return log Z if it is empty. One kernel for both compiles sooner."""
    logits = padded(row)
    p, q = np.empty(len(logits), row.dtype), np.empty(len(logits), row.dtype)
    tilt = solve_tilt(logits, len(row), min_count, k, p, q)
    spectrum, partition = count_spectrum(p, q, tilt, len(row), min_count, k)
    if len(marginals) == 0:
        return log_scale(logits, tilt) + math.log(partition)
    shifts, zero, one = logits, p.dtype.type(0), p.dtype.type(1)
    _shifts(p, q, spectrum, shifts)
    zero_or_nan = p.dtype.type(0 * partition)
    for j in range(len(marginals)):
        marginal = p[j] + shifts[j] + zero_or_nan
        marginals[j] = zero if marginal < zero else (one if marginal > one else marginal)
    return math.nan


@scalar
def _sizes(spread: Any, first: Any, second: Any, one: Any) -> Any:
    """pq / (1 - 2pq (1 - cos θ)) at two frequencies, with one division."""
    below_first, below_second = one - (first + first) * spread, one - (second + second) * spread
    common = spread / (below_first * below_second)
    return common * below_second, common * below_first


@scalar
def _cross_coefficients(spectrum: Any, m: int, lean_total: Any, total: Any) -> Any:
    """Re(share · r_j · Σ_i r_i g_i) and Re(share · r_j²), as polynomials in p_j - q_j."""
    v, s = spectrum[VERSINE, m], spectrum[SINE, m]
    real, imag = spectrum[SHARE_REAL, m], spectrum[SHARE_IMAG, m]
    slope = v * (real * v * lean_total - imag * s * total)
    level = -s * (real * s * total + imag * v * lean_total)
    return slope, level, real * v * v, -imag * (v + v) * s, -real * s * s


@scalar
def _cross_term(coefficients: Any, size: Any, lean: Any, g: Any) -> Any:
    slope, level, square, linear, constant = coefficients
    return size * (slope * lean + level - size * g * ((square * lean + linear) * lean + constant))


@helper
def _add_two_frequencies(
    lean: Any, spread: Any, g: Any, spectrum: Any, m: int, one: Any, out: Any
) -> None:
    """Add Re(share · r_j · Σ_(i≠j) r_i g_i) for frequencies m and m + 1."""
    first, second = spectrum[VERSINE, m], spectrum[VERSINE, m + 1]
    total_a = total_b = lean_total_a = lean_total_b = g.dtype.type(0)
    for j in range(len(g)):
        size_a, size_b = _sizes(spread[j], first, second, one)
        total_a += size_a * g[j]
        total_b += size_b * g[j]
        lean_total_a += size_a * g[j] * lean[j]
        lean_total_b += size_b * g[j] * lean[j]
    a = _cross_coefficients(spectrum, m, lean_total_a, total_a)
    b = _cross_coefficients(spectrum, m + 1, lean_total_b, total_b)
    for j in range(len(g)):
        size_a, size_b = _sizes(spread[j], first, second, one)
        out[j] += _cross_term(a, size_a, lean[j], g[j]) + _cross_term(b, size_b, lean[j], g[j])


@helper
def _covariance_row(row: Any, min_count: int, k: int, vector: Any, out: Any) -> None:
    logits = padded(row)
    p, q = np.empty(len(logits), row.dtype), np.empty(len(logits), row.dtype)
    tilt = solve_tilt(logits, len(row), min_count, k, p, q)
    spectrum, partition = count_spectrum(p, q, tilt, len(row), min_count, k)
    zero, one = p.dtype.type(0), p.dtype.type(1)
    shifts, g, product = logits, np.empty(len(p), p.dtype), np.empty(len(p), p.dtype)
    _shifts(p, q, spectrum, shifts)
    mean_total = p.dtype.type(0 * partition)
    for j in range(len(p)):
        g[j] = vector[j] if j < len(vector) else zero
        mean_total += shifts[j] * g[j]
    for j in range(len(p)):
        product[j] = (p[j] * q[j] + shifts[j] * (q[j] - p[j])) * g[j] - shifts[j] * mean_total
        p[j], q[j] = p[j] - q[j], p[j] * q[j]
    for m in range(0, spectrum.shape[1], 2):
        _add_two_frequencies(p, q, g, spectrum, m, one, product)
    for j in range(len(out)):
        out[j] = product[j]


@threaded
def moments_kernel(logits: Any, min_count: int, k: int, log_partition: Any, marginals: Any) -> None:
    for row in prange(len(logits)):
        log_partition[row] = _moments_row(logits[row], min_count, k, marginals[row])


@threaded
def covariance_kernel(logits: Any, min_count: int, k: int, vectors: Any, out: Any) -> None:
    for row in prange(len(logits)):
        _covariance_row(logits[row], min_count, k, vectors[row], out[row])
