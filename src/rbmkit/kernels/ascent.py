"""One in-place step of Adam, or of SGD with momentum, in a single pass over memory."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmkit.kernels.dispatch import is_native
from rbmkit.kernels.numba.fastmath import f32
from rbmkit.kernels.numba.jit import helper, prange, scalar, serial, threaded
from rbmkit.kernels.numba.products import TINY_WORK

# Sums across rows are split into up to this many parts at any thread count, so they round alike.
_PARTS = 16
_TINY = f32(1e-30)  # Keeps decaying moments clear of denormals, which are slow.
_EPSILON = 1e-8
_RUN = 2048


class Rule(NamedTuple):
    """With g = gradient - decay·θ, the moments are m ← β₁m + (1-β₁)g and s ← β₂s + (1-β₂)g².

    With r = ``scale`` times the clock's step size, θ then moves by r·m / (√s + ε), or by r·m
    where β₂ is 0, which stands for SGD.
    """

    scale: float
    decay: float
    beta1: float
    beta2: float


class Clock:
    """The step count, the learning rate and the step size that follows, on the device.

    A replayed update reads them there, where a Python number would stay as it was at capture.
    """

    def __init__(self, device: torch.device) -> None:
        self.values = torch.zeros(3, dtype=torch.float64, device=device)
        # The host writes through a NumPy view where there is one, which is ten times as quick.
        self.host: Any = self.values.numpy() if self.values.is_cpu else self.values

    def set_step(self, n_updates: int) -> None:
        self.host[0] = n_updates

    def set_rate(self, rate: float) -> None:
        self.host[1] = rate

    def tick(self, beta1: float, beta2: float) -> None:
        """Count a step, and correct the rate for moments that started at zero."""
        clock = self.host
        clock[0] += 1
        if beta2 > 0:
            clock[2] = clock[1] * ((1 - beta2 ** clock[0]) ** 0.5 / (1 - beta1 ** clock[0]))
        else:  # Classical momentum sums gradients; the kernel averages them.
            clock[2] = clock[1] / (1 - beta1)

    def applied(self, rule: Rule) -> tuple[float, ...]:
        """The rule as the CPU kernels take it, with the whole step size first."""
        return rule.scale * self.host[2], *rule[1:]


class Slot:
    """A parameter θ with its moments m and s, all contiguous and of one shape."""

    def __init__(self, parameter: Tensor, first: Tensor, second: Tensor) -> None:
        self.parameter, self.first, self.second = parameter, first, second
        # Views for the kernels, made once: a small update is mostly such conversions.
        native = (parameter, first, second) if is_native(parameter) else ()
        self.arrays = [tensor.numpy() for tensor in native]
        self.flat = [array.ravel() for array in self.arrays]


class Centring:
    """What turns a weight step into a step of W in the energy -(v - v̄)'W(h - h̄) - a'v - b'h.

    It holds the live offsets (v̄, h̄) and biases (a, b).
    """

    def __init__(self, offsets: tuple[Tensor, Tensor], biases: tuple[Tensor, Tensor]) -> None:
        self.offsets, self.biases = offsets, biases
        self.arrays = [tensor.numpy() for tensor in (*offsets, *biases) if is_native(tensor)]


@scalar
def _advance(theta: Any, first: Any, second: Any, j: int, gradient: Any, rule: Any) -> Any:
    rate, decay, beta1, beta2 = f32(rule[0]), f32(rule[1]), f32(rule[2]), f32(rule[3])
    g = gradient - decay * theta[j]
    m = beta1 * first[j] + (f32(1.0) - beta1) * g + _TINY
    s = beta2 * second[j] + (f32(1.0) - beta2) * g * g + _TINY
    change = rate * m / (np.sqrt(s) + f32(_EPSILON) if beta2 > 0 else f32(1.0))
    first[j], second[j] = m, s
    theta[j] += change
    return change


@helper
def _step_part(theta: Any, first: Any, second: Any, gradient: Any, rule: Any) -> None:
    for j in range(len(theta)):
        _advance(theta, first, second, j, gradient[j], rule)


@threaded
def _step(theta: Any, first: Any, second: Any, gradient: Any, rule: Any) -> None:
    size = max(4096, theta.size // _PARTS + 1)
    for part in prange((theta.size + size - 1) // size):
        own = slice(np.int64(part) * size, (np.int64(part) + 1) * size)
        _step_part(theta[own], first[own], second[own], gradient[own], rule)


@helper
def _step_in_place(theta: Any, first: Any, second: Any, change: Any, rule: Any) -> None:
    """``change`` brings the gradient and takes away the step."""
    for j in range(len(theta)):
        change[j] = _advance(theta, first, second, j, change[j], rule)


@helper
def _centred_rows(
    slot: Any, gradient: Any, rule: Any, centring: Any, start: Any, stop: Any, shift: Any
) -> None:
    v_offset, h_offset, v_gradient, h_gradient, v_bias = centring
    # Several short rows take their step as one run, which leaves no scalar tail to each.
    width = len(h_offset)
    buffer = np.empty((max(1, _RUN // width), width), np.float32)
    for top in range(start, stop, len(buffer)):
        rows = slice(top, min(top + len(buffer), stop))
        change = buffer[: rows.stop - top]
        for i in range(len(change)):
            raw, offset, own_gradient = gradient[top + i], v_offset[top + i], v_gradient[top + i]
            for j in range(width):
                change[i, j] = raw[j] - offset * h_gradient[j] - own_gradient * h_offset[j]
        theta, first, second = slot[0][rows].ravel(), slot[1][rows].ravel(), slot[2][rows].ravel()
        _step_in_place(theta, first, second, change.ravel(), rule)
        for i in range(len(change)):
            moved, offset = f32(0.0), v_offset[top + i]
            for j in range(width):
                moved += change[i, j] * h_offset[j]
                shift[j] += change[i, j] * offset
            v_bias[top + i] -= moved


@helper
def _subtract_rows(target: Any, rows: Any) -> None:
    for i in range(len(rows)):
        for j in range(len(target)):
            target[j] -= rows[i, j]


@threaded
def _centred_step(
    theta: Any, first: Any, second: Any, gradient: Any, v_gradient: Any, h_gradient: Any,
    rule: Any, shifts: Any, v_offset: Any, h_offset: Any, v_bias: Any, h_bias: Any,
) -> None:  # fmt: skip
    for part in prange(len(shifts)):
        start = len(theta) * np.int64(part) // len(shifts)
        stop = len(theta) * (np.int64(part) + 1) // len(shifts)
        centring = (v_offset, h_offset, v_gradient, h_gradient, v_bias)
        _centred_rows((theta, first, second), gradient, rule, centring, start, stop, shifts[part])
    _subtract_rows(h_bias, shifts)


def _step_portable(slot: Slot, gradient: Tensor, rule: Rule, clock: Clock) -> Tensor:
    g = gradient - rule.decay * slot.parameter
    change = rule.scale * clock.values[2] * slot.first.lerp_(g, 1 - rule.beta1)
    slot.second.lerp_(g * g, 1 - rule.beta2)
    if rule.beta2 > 0:
        change /= slot.second.sqrt() + _EPSILON
    slot.parameter.add_(change)
    return change


@serial
def _follow(average: Any, values: Any, share: float) -> None:
    for j in range(len(average)):
        average[j] += f32(share) * (values[j] - average[j])


def follow(average: Tensor, values: Tensor, share: float) -> None:
    """Move a running ``average`` that ``share`` of the way to ``values``, in place."""
    if is_native(average):
        _follow(average.numpy(), values.numpy(), share)
    else:
        average.lerp_(values, share)


def weighted_head(rows: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the first ``len(weights)`` rows."""
    if is_native(rows) and rows.numel() <= TINY_WORK:
        return torch.from_numpy(weights.numpy().dot(rows.numpy()[: len(weights)]))
    return weights @ rows[: len(weights)]


def step(slot: Slot, gradient: Tensor, rule: Rule, clock: Clock) -> None:
    """Move a parameter up its gradient."""
    if not slot.flat:
        _step_portable(slot, gradient, rule, clock)
        return
    values = gradient.numpy().ravel()
    _step(10 * values.size, *slot.flat, values, clock.applied(rule))


def centred_step(
    slot: Slot,
    gradients: tuple[Tensor, Tensor, Tensor],
    rule: Rule,
    clock: Clock,
    centring: Centring,
) -> None:
    """Move W [D, N] up its centred gradient, and shift both biases to keep the centred ones.

    ``gradients`` are the plain ones of W, a and b.
    """
    if not slot.arrays:
        (of_w, of_a, of_b), (v_offset, h_offset) = gradients, centring.offsets
        centred = of_w - torch.outer(v_offset, of_b) - torch.outer(of_a, h_offset)
        change = _step_portable(slot, centred, rule, clock)
        centring.biases[0].sub_(change @ h_offset)
        centring.biases[1].sub_(v_offset @ change)
        return
    theta = slot.arrays[0]
    shifts = np.zeros((min(_PARTS, theta.size // (4 * _RUN) + 1), theta.shape[1]), np.float32)
    given = [tensor.contiguous().numpy() for tensor in gradients]
    _centred_step(
        12 * theta.size, *slot.arrays, *given, clock.applied(rule), shifts, *centring.arrays
    )
