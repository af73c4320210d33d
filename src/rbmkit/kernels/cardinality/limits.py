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
from rbmkit.kernels.cardinality.tilt import log_scale, solve_tilt
from rbmkit.kernels.jit import helper, prange, scalar, threaded


@helper
def _analyse(logits: Any, min_count: int, k: int) -> Any:
    p, q = np.empty(len(logits), logits.dtype), np.empty(len(logits), logits.dtype)
    tilt = solve_tilt(logits, min_count, k, p, q)
    if math.isnan(tilt.mean):
        for j in range(len(p)):
            p[j] = math.nan
        return p, q, tilt, np.empty((4, 0), logits.dtype), math.nan
    spectrum, partition = count_spectrum(p, q, tilt, min_count, k)
    return p, q, tilt, spectrum, partition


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
def _marginals_row(logits: Any, min_count: int, k: int, out: Any) -> None:
    p, q, _, spectrum, _ = _analyse(logits, min_count, k)
    zero, one = p.dtype.type(0), p.dtype.type(1)
    _shifts(p, q, spectrum, out)
    for j in range(len(p)):
        marginal = p[j] + out[j]
        out[j] = zero if marginal < zero else (one if marginal > one else marginal)


@helper
def _log_partition_row(logits: Any, min_count: int, k: int) -> float:
    _, _, tilt, _, partition = _analyse(logits, min_count, k)
    return log_scale(logits, tilt) + math.log(partition)


@helper
def _covariance_row(logits: Any, min_count: int, k: int, vector: Any, out: Any) -> None:
    p, q, _, spectrum, _ = _analyse(logits, min_count, k)
    zero, one = p.dtype.type(0), p.dtype.type(1)
    shift, size = np.empty(len(p), p.dtype), np.empty(len(p), p.dtype)
    _shifts(p, q, spectrum, shift)
    mean_total = zero
    for j in range(len(p)):
        mean_total += shift[j] * vector[j]
    for j in range(len(p)):
        own_variance = p[j] * q[j] + shift[j] * (q[j] - p[j])
        out[j] = own_variance * vector[j] - shift[j] * mean_total
    for m in range(spectrum.shape[1]):
        v, s = spectrum[VERSINE, m], spectrum[SINE, m]
        share_real, share_imag = spectrum[SHARE_REAL, m], spectrum[SHARE_IMAG, m]
        total_real, total_imag = zero, zero
        for j in range(len(p)):
            spread = p[j] * q[j]
            size[j] = spread / (one - (v + v) * spread)
            total_real += size[j] * vector[j] * (p[j] - q[j])
            total_imag += size[j] * vector[j]
        total_real, total_imag = total_real * v, total_imag * s
        # Re(share · r_j · (Σ_i r_i g_i - r_j g_j)), as polynomials in p_j - q_j.
        slope = v * (share_real * total_real - share_imag * total_imag)
        level = -s * (share_real * total_imag + share_imag * total_real)
        square, linear, constant = share_real * v * v, -share_imag * (v + v) * s, -share_real * s * s
        for j in range(len(p)):
            lean = p[j] - q[j]
            own = size[j] * vector[j] * ((square * lean + linear) * lean + constant)
            out[j] += size[j] * (slope * lean + level - own)


@threaded
def marginals_kernel(logits: Any, min_count: int, k: int, out: Any) -> None:
    for row in prange(len(logits)):
        _marginals_row(logits[row], min_count, k, out[row])


@threaded
def log_partition_kernel(logits: Any, min_count: int, k: int, out: Any) -> None:
    for row in prange(len(logits)):
        out[row] = _log_partition_row(logits[row], min_count, k)


@threaded
def covariance_kernel(logits: Any, min_count: int, k: int, vectors: Any, out: Any) -> None:
    for row in prange(len(logits)):
        _covariance_row(logits[row], min_count, k, vectors[row], out[row])
