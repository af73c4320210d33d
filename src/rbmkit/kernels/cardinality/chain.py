"""Inference under any potential ψ(c), along the chain of partial counts. Float64, O(N·K) a row.

Let e_c be the total weight of the states of the units so far that have count c. The forward pass
carries the ratios ρ_c = e_(c+1) / e_c, which stay within the range of the weights exp(x_j) however
many modes ψ has. It records ``take[j, c]``, the chance that unit j is on given that the units up to
and including j have count c + 1. Marginals and draws then walk back from the count's posterior.
"""

import math
from typing import Any

import numpy as np

from rbmkit.kernels.jit import helper, prange, threaded
from rbmkit.kernels.random import uniform_at

# Logits further apart than this overflow the ratios, and take the slow pass in logarithms.
_MAX_SPREAD = 600.0
_SATURATED = 40.0


@helper
def _ratio_step(weight: float, before: Any, after: Any, take: Any) -> None:
    # A state holds ρ_c + w in its first row and ρ_(c-1) / (ρ_(c-1) + w) in its second. Their
    # product is the next ρ_c.
    for c in range(len(take)):
        ratio = before[0, c] * before[1, c]
        inverse = 1.0 / (ratio + weight)
        after[0, c], after[1, c + 1] = ratio + weight, ratio * inverse
        take[c] = weight * inverse


@helper
def _log_step(logit: float, log_ratios: Any, take: Any) -> None:
    log_keep = 0.0
    for c in range(len(take)):
        gap = log_ratios[c] - logit
        odds = math.exp(-abs(gap)) if abs(gap) < _SATURATED else 0.0
        excess = math.log1p(odds) if odds else 0.0
        take[c] = (odds if gap > 0 else 1.0) / (1.0 + odds)
        log_ratios[c] = (log_ratios[c] if gap > 0 else logit) + excess + log_keep
        log_keep = (0.0 if gap > 0 else gap) - excess


@helper
def _forward(logits: Any, log_potential: Any, n_kept: int) -> Any:
    """``take``, the count's posterior and log Z. ``n_kept`` is N, or 1 to do without ``take``."""
    top = len(log_potential) - 1
    take, log_ratios = np.empty((n_kept, top)), np.empty(top)
    smallest, largest = math.inf, -math.inf
    for j in range(len(logits)):
        smallest = logits[j] if -math.inf < logits[j] < smallest else smallest
        largest = logits[j] if logits[j] > largest else largest
    in_range = largest - smallest < _MAX_SPREAD
    before, after = np.zeros((2, top + 1)), np.zeros((2, top + 1))
    before[1, 0], after[1, 0] = 1.0, 1.0
    for c in range(top):
        log_ratios[c] = -math.inf
    for j in range(len(logits)):
        logit, row = np.float64(logits[j]), take[j if n_kept > 1 else 0]
        if logit == -math.inf:
            for c in range(top):
                row[c] = 0.0
        elif in_range:
            _ratio_step(math.exp(logit - largest), before, after, row)
            before, after = after, before
        else:
            _log_step(logit, log_ratios, row)

    posterior, log_weight, peak = np.empty(top + 1), 0.0, -math.inf
    for c in range(top + 1):
        posterior[c] = log_weight + log_potential[c]
        peak = posterior[c] if posterior[c] > peak else peak
        if c < top:
            ratio = before[0, c] * before[1, c]
            log_weight += math.log(ratio) + largest if in_range else log_ratios[c]
    total = 0.0
    for c in range(top + 1):
        posterior[c] = math.exp(posterior[c] - peak)
        total += posterior[c]
    for c in range(top + 1):
        posterior[c] /= total
    return take, posterior, peak + math.log(total)


@helper
def _step_back(take: Any, mass: Any, out: Any) -> float:
    """Remove a unit from a measure over counts. Returns the mass in which the unit was on."""
    total = 0.0
    out[0] = mass[0]
    for c in range(len(take)):
        out[c + 1] = mass[c + 1] - mass[c + 1] * take[c]
    for c in range(len(take)):
        moved = mass[c + 1] * take[c]
        out[c] += moved
        total += moved
    return total


@helper
def _moments_row(logits: Any, log_potential: Any, marginals: Any, counts: Any) -> float:
    take, mass, log_partition = _forward(logits, log_potential, len(marginals) or 1)
    for c in range(len(mass)):
        counts[c] = mass[c]
    spare = np.empty(len(mass))
    for j in range(len(marginals) - 1, -1, -1):
        marginal = _step_back(take[j], mass, spare)
        marginals[j] = 1.0 if marginal > 1.0 else marginal
        mass, spare = spare, mass
    return log_partition


@helper
def _covariance_row(
    logits: Any, log_potential: Any, unit_vector: Any, count_vector: Any, units: Any, counts: Any
) -> None:
    take, mass, _ = _forward(logits, log_potential, len(logits))
    top = len(mass) - 1
    # score[c] is the mean of vector·h given count c, which is the tangent of log e_c.
    score, take_tangent = np.zeros(top + 1), np.empty(take.shape)
    for j in range(len(logits)):
        for c in range(top - 1, -1, -1):
            gain = take[j, c] * (unit_vector[j] + score[c] - score[c + 1])
            take_tangent[j, c] = gain * (1.0 - take[j, c])
            score[c + 1] += gain
    mean_score = 0.0
    for c in range(top + 1):
        mean_score += mass[c] * (score[c] + count_vector[c])
    tangent, spare = np.empty(top + 1), np.empty(top + 1)
    for c in range(top + 1):
        counts[c] = tangent[c] = mass[c] * (score[c] + count_vector[c] - mean_score)
    for j in range(len(logits) - 1, -1, -1):
        total = _step_back(take[j], tangent, spare)
        tangent, spare = spare, tangent
        for c in range(top):
            moved = mass[c + 1] * take_tangent[j, c]
            tangent[c] += moved
            tangent[c + 1] -= moved
            total += moved
        units[j] = total
        _step_back(take[j], mass, spare)
        mass, spare = spare, mass


@helper
def _sample_row(logits: Any, log_potential: Any, counter: int, out: Any) -> None:
    take, posterior, log_partition = _forward(logits, log_potential, len(logits))
    level, count, below = uniform_at(counter + len(logits)), 0, posterior[0]
    while below < level and count < len(posterior) - 1:
        count += 1
        below += posterior[count]
    for j in range(len(logits) - 1, -1, -1):
        on = count > 0 and uniform_at(counter + j) < take[j, count - 1]
        out[j] = math.nan if math.isnan(log_partition) else on
        count -= on


@threaded
def moments_kernel(
    logits: Any, log_potential: Any, log_partition: Any, marginals: Any, counts: Any
) -> None:
    """Give ``marginals`` no columns to skip the walk back."""
    for row in prange(len(logits)):
        log_partition[row] = _moments_row(
            logits[row], log_potential[row], marginals[row], counts[row]
        )


@threaded
def covariance_kernel(
    logits: Any, log_potential: Any, unit_vectors: Any, count_vectors: Any, units: Any, counts: Any
) -> None:
    for i in prange(len(logits)):
        _covariance_row(
            logits[i], log_potential[i], unit_vectors[i], count_vectors[i], units[i], counts[i]
        )


@threaded
def sample_kernel(logits: Any, log_potential: Any, counters: Any, out: Any) -> None:
    for row in prange(len(logits)):
        _sample_row(logits[row], log_potential[row], counters[row], out[row])
