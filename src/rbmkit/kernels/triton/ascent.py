"""The optimiser's steps, each one pass over a parameter and its moments."""

import math

import torch
import triton.language as tl
from torch import Tensor

from rbmkit.kernels import slots
from rbmkit.kernels.slots import Centring, Rule, Slot
from rbmkit.kernels.stand_ins import stands_in_for
from rbmkit.kernels.torch import ascent as twins
from rbmkit.kernels.triton import examples
from rbmkit.kernels.triton.jit import jit, launch, like, map_rows, row_block

_STEP, _RATE, _STEP_SIZE = map(tl.constexpr, (slots.STEP, slots.RATE, slots.STEP_SIZE))
_EPSILON = tl.constexpr(slots.EPSILON)
_BLOCK = 1024
_RULE = Rule(0.5, 0.2, 0.9, 0.999)


def _clock() -> Tensor:
    return torch.tensor([3.0, 0.2, 0.1], dtype=torch.float64)


def _slot() -> Slot:
    return Slot(examples.matrix(1), examples.matrix(2), examples.matrix(3).square())


@jit
def _tick(
    clock: tl.tensor, LOG_BETA1: tl.constexpr, LOG_BETA2: tl.constexpr, IS_ADAM: tl.constexpr
) -> None:
    """The βs are constants because an argument would be rounded to float32."""
    step, one = tl.load(clock + _STEP) + 1, tl.full([], 1, tl.float64)
    if IS_ADAM:
        correction = tl.sqrt(1 - tl.exp(step * LOG_BETA2)) / (1 - tl.exp(step * LOG_BETA1))
    else:
        correction = 1 / (1 - tl.exp(one * LOG_BETA1))
    tl.store(clock + _STEP_SIZE, tl.load(clock + _RATE) * correction)
    tl.store(clock + _STEP, step)


@stands_in_for(twins.tick, lambda: (_clock(), 0.9, 0.999), dtypes=(torch.float64,))
def tick(clock: Tensor, beta1: float, beta2: float) -> None:
    logs = (math.log(beta) if beta else -math.inf for beta in (beta1, beta2))
    launch(_tick, (1,), clock, *logs, beta2 > 0, num_warps=1)


@jit
def _advance(
    gradient: tl.tensor,
    at: tl.tensor,
    inside: tl.tensor,
    slot: tl.tuple,
    rule: tl.tuple,
    clock: tl.tensor,
) -> tl.tensor:
    thetas, firsts, seconds = slot
    scale, decay, beta1, beta2 = rule
    theta = tl.load(thetas + at, inside)
    g = gradient - decay * theta
    first = beta1 * tl.load(firsts + at, inside) + (1 - beta1) * g
    second = beta2 * tl.load(seconds + at, inside) + (1 - beta2) * g * g
    change = scale * tl.load(clock + _STEP_SIZE).to(tl.float32) * first
    if beta2 > 0:
        change /= tl.sqrt(second) + _EPSILON
    tl.store(firsts + at, first, inside)
    tl.store(seconds + at, second, inside)
    tl.store(thetas + at, theta + change, inside)
    return change


@jit
def _step(
    gradient: tl.tensor,
    size: tl.tensor,
    slot: tl.tuple,
    rule: tl.tuple,
    clock: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    _advance(tl.load(gradient + at, at < size), at, at < size, slot, rule, clock)


@stands_in_for(twins.step, lambda: (examples.matrix(), _slot(), _RULE, _clock()))
def step(gradient: Tensor, slot: Slot, rule: Rule, clock: Tensor) -> None:
    size, given = gradient.numel(), (tuple(slot), tuple(map(float, rule)), clock)
    launch(_step, (-(-size // _BLOCK),), gradient, size, *given, BLOCK=_BLOCK)


@jit
def _centred_step(
    changes: tl.tensor,
    width: tl.tensor,
    of_w: tl.tensor,
    of_a: tl.tensor,
    of_b: tl.tensor,
    v_offset: tl.tensor,
    h_offset: tl.tensor,
    slot: tl.tuple,
    rule: tl.tuple,
    clock: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    i, j, at, inside = row_block(width, BLOCK)
    gradient = tl.load(of_w + at, inside) - tl.load(v_offset + i) * tl.load(of_b + j, inside)
    gradient -= tl.load(of_a + i) * tl.load(h_offset + j, inside)
    tl.store(changes + at, _advance(gradient, at, inside, slot, rule, clock), inside)


def _centred_example() -> tuple[object, ...]:
    gradient, offsets, biases = (
        (examples.noise(examples.ROWS, seed=s), examples.vector(s)) for s in (4, 5, 6)
    )
    return examples.matrix(), *gradient, _slot(), _RULE, _clock(), Centring(offsets, biases)


@stands_in_for(twins.centred_step, _centred_example)
def centred_step(
    of_w: Tensor,
    of_a: Tensor,
    of_b: Tensor,
    slot: Slot,
    rule: Rule,
    clock: Tensor,
    centring: Centring,
) -> None:
    given = of_w, of_a, of_b, *centring.offsets, tuple(slot), tuple(map(float, rule)), clock
    twins.keep_centred_biases(map_rows(_centred_step, like(of_w), *given), centring)
