"""Gibbs chains over the gaps of a row, for binary hidden units.

A row's chain touches only the weights of its own gaps, and shares nothing with other rows. So it
is fast, and its result does not depend on its batch even in float32.
"""

from typing import Any

import numpy as np

from rbmkit.kernels.numba.fastmath import exp, f32, sigmoid, softplus
from rbmkit.kernels.numba.jit import helper, prange, threaded
from rbmkit.kernels.numba.random import normal_at, uniform_at

BINARY, REAL, ONE_HOT = range(3)
u64 = np.uint64  # An unsigned index needs no check for wrapping round, which would not vectorise.


@helper
def _add(total: Any, weights: Any, unit: Any, value: Any) -> None:
    for i in range(len(total)):
        total[i] += value * weights[unit, i]


@helper
def _start(x: Any, start: Any, weights: Any, starts: Any, sent: Any) -> Any:
    """Put ``start`` in the gaps and add what they send to ``sent``. Gives their columns."""
    gaps, n_gaps = np.empty(len(starts) - 1, np.int64), 0
    for column in range(len(gaps)):
        if np.isnan(x[starts[column]]):
            gaps[n_gaps] = column
            n_gaps += 1
            for unit in range(u64(starts[column]), u64(starts[column + 1])):
                x[unit] = start[unit]
                _add(sent, weights, unit, start[unit])
    return gaps[:n_gaps]


@helper
def _draw_gaps(
    h: Any, gaps: Any, model: Any, base: Any, beta: Any, counters: Any, x: Any, mean: Any, sent: Any
) -> None:
    """Draw the gaps given h, at β on the way from ``base``. ``mean`` gets their means."""
    weights, bias, precision, starts, kinds, parts, places = model
    base_bias, base_precision = base
    for i in range(len(sent)):
        sent[i] = 0
    for column in gaps:
        first, stop, top = u64(starts[column]), u64(starts[column + 1]), f32(-np.inf)
        for unit in range(first, stop):
            drive = bias[unit]
            for i in range(len(h)):
                drive += weights[unit, i] * h[i]
            mean[unit] = base_bias[unit] + beta * (drive - base_bias[unit])
            top = max(top, mean[unit])
        chosen, counter = first, counters[1 + parts[column]] + places[column]
        if kinds[column] == BINARY:
            mean[first] = sigmoid(top)
            x[first] = f32(uniform_at(counter) < mean[first])
        elif kinds[column] == REAL:
            total = base_precision[first] + beta * (precision[first] - base_precision[first])
            mean[first] = top / total
            x[first] = mean[first] + normal_at(counter) / np.sqrt(total)
        else:
            total = f32(0.0)
            for unit in range(first, stop):
                mean[unit] = exp(mean[unit] - top)
                total += mean[unit]
            remaining, scale = uniform_at(counter), f32(1.0) / total
            for unit in range(first, stop):
                mean[unit] *= scale
                remaining -= mean[unit]
                chosen += u64(remaining > 0)
                x[unit] = 0
            chosen = min(chosen, stop - u64(1))
            x[chosen] = 1
        _add(sent, weights, chosen, x[chosen])


@helper
def _chain(
    x: Any, field: Any, start: Any, model: Any, counters: Any, n_burnt: Any, sums: Any
) -> None:
    visible, hidden = sums
    weights, bias, precision, starts, _, _, _ = model
    sent, h, mean = np.zeros_like(field), np.empty_like(field), np.zeros_like(x)
    gaps = _start(x, start, weights, starts, sent)
    for sweep in range(len(counters) if len(gaps) else 0):
        for i in range(len(h)):
            h[i] = sigmoid(field[i] + sent[i])
        if sweep >= n_burnt:
            for i in range(len(h)):
                hidden[i] += h[i]
        counter = counters[sweep, 0]
        for i in range(len(h)):
            h[i] = f32(uniform_at(counter + i) < h[i])
        _draw_gaps(h, gaps, model, (bias, precision), f32(1.0), counters[sweep], x, mean, sent)
        if sweep >= n_burnt:
            for unit in range(len(mean)):
                visible[unit] += mean[unit]


@threaded
def chains(
    x: Any,
    fields: Any,
    start: Any,
    model: Any,
    counters: Any,
    n_burnt: Any,
    visible: Any,
    hidden: Any,
) -> None:
    """Complete ``x`` in place, adding the kept sweeps' means to ``visible`` and ``hidden``.

    ``fields`` are the hidden logits with every gap at 0. ``counters`` [rows, sweeps, 1 + parts]
    are those that plain sweeps would use, so the draws are the same as theirs.
    """
    for row in prange(len(x)):
        sums = visible[row], hidden[row]
        _chain(x[row], fields[row], start[row], model, counters[row], n_burnt, sums)


@helper
def _anneal(
    x: Any, field: Any, start: Any, model: Any, base: Any, counters: Any, n_steps: Any
) -> Any:
    (weights, bias, precision, starts, _, _, _), (base_bias, base_precision) = model, base
    centre, sent, h = np.zeros_like(field), np.zeros_like(field), np.zeros_like(field)
    gaps, mean = _start(x, start, weights, starts, centre), np.empty_like(x)
    total, beta = 0.0, f32(0.0)
    for i in range(len(h)):
        total += softplus(field[i] + centre[i])
    for step in range(1, n_steps + 1):
        _draw_gaps(h, gaps, model, base, beta, counters[step - 1], x, mean, sent)
        counter = counters[step - 1, 0]
        slope, gain, higher = f32(0.0), f32(0.0), f32(step / n_steps)
        for column in gaps:
            for unit in range(u64(starts[column]), u64(starts[column + 1])):
                narrowing = f32(0.5) * x[unit] * (precision[unit] - base_precision[unit])
                slope += x[unit] * (bias[unit] - base_bias[unit] - narrowing)
        for i in range(len(h)):
            before = field[i] + centre[i] + beta * (sent[i] - centre[i])
            h[i] = field[i] + centre[i] + higher * (sent[i] - centre[i])
            gain += softplus(h[i]) - softplus(before)
        for i in range(len(h)):
            h[i] = f32(uniform_at(counter + i) < sigmoid(h[i]))
        total += gain + (higher - beta) * slope  # type: ignore[assignment]
        beta = higher
    return total


@threaded
def anneal(
    x: Any, fields: Any, start: Any, model: Any, base: Any, counters: Any, n_steps: Any, out: Any
) -> None:
    """Log weights whose mean, times the base's partition function, sums out the gaps.

    At β = 0 the gaps follow ``base`` alone, and the hidden units see them at their mean ``start``.
    The observed cells act in full throughout.
    """
    for row in prange(len(x)):
        out[row] = _anneal(x[row], fields[row], start, model, base, counters[row], n_steps[row])
