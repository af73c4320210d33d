"""The optimiser's steps. ``clock`` is the tensor of ``rbmkit.kernels.ascent.Clock``."""

from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels.slots import EPSILON, RATE, STEP, STEP_SIZE, Centring, Rule, Slot, Trio


def tick(clock: Any, beta1: float, beta2: float) -> None:
    """It serves a NumPy array too."""
    clock[STEP] += 1
    if beta2 > 0:
        correction = (1 - beta2 ** clock[STEP]) ** 0.5 / (1 - beta1 ** clock[STEP])
        clock[STEP_SIZE] = clock[RATE] * correction
    else:  # Classical momentum sums gradients; the kernel averages them.
        clock[STEP_SIZE] = clock[RATE] / (1 - beta1)


def _change(gradient: Tensor, slot: Slot, rule: Rule, clock: Tensor) -> Tensor:
    g = gradient - rule.decay * slot.parameter
    change = rule.scale * clock[STEP_SIZE] * slot.first.lerp_(g, 1 - rule.beta1)
    slot.second.lerp_(g * g, 1 - rule.beta2)
    return change / (slot.second.sqrt() + EPSILON) if rule.beta2 > 0 else change


def step(gradient: Tensor, slot: Slot, rule: Rule, clock: Tensor) -> None:
    slot.parameter.add_(_change(gradient, slot, rule, clock))


def keep_centred_biases(change: Tensor, centring: Centring) -> None:
    centring.biases[0].addmv_(change, centring.offsets[1], alpha=-1)
    centring.biases[1].addmv_(change.T, centring.offsets[0], alpha=-1)


def centred_step(
    of_w: Tensor,
    of_a: Tensor,
    of_b: Tensor,
    slot: Slot,
    rule: Rule,
    clock: Tensor,
    centring: Centring,
) -> None:
    v_offset, h_offset = centring.offsets
    centred = of_w - torch.outer(v_offset, of_b) - torch.outer(of_a, h_offset)
    change = _change(centred, slot, rule, clock)
    slot.parameter.add_(change)
    keep_centred_biases(change, centring)


def follow(average: Tensor, values: Tensor, share: float) -> None:
    """Move a running ``average`` that ``share`` of the way to ``values``, in place."""
    average.lerp_(values, share)


def weighted_head(rows: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the first ``len(weights)`` rows."""
    return weights @ rows[: len(weights)]


def step_trio(of_w: Tensor, of_a: Tensor, of_b: Tensor, trio: Trio) -> bool:
    """Tick and take all three steps in one call, if calls are their main cost. True if so."""
    return False
