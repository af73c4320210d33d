"""One in-place step of Adam, or of SGD with momentum, in a single pass over memory."""

import torch
from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import ascent as numba_kernels
from rbmkit.kernels.slots import RATE, STEP
from rbmkit.kernels.slots import Centring as Centring
from rbmkit.kernels.slots import Rule as Rule
from rbmkit.kernels.slots import Slot as Slot
from rbmkit.kernels.slots import Trio as Trio
from rbmkit.kernels.torch import ascent as twins

follow = dispatch(twins.follow, numba_kernels.follow)
weighted_head = dispatch(twins.weighted_head, numba_kernels.weighted_head)
step_trio = dispatch(twins.step_trio, numba_kernels.step_trio)
_tick = dispatch(twins.tick, numba_kernels.tick, dtypes=(torch.float64,))
_step = dispatch(twins.step, numba_kernels.step)
_centred_step = dispatch(twins.centred_step, numba_kernels.centred_step)


class Clock:
    """The step count, the learning rate and the step size that follows, on the device.

    A replayed update reads them there, where a Python number would stay as it was at capture.
    """

    def __init__(self, device: torch.device) -> None:
        self.values = torch.zeros(3, dtype=torch.float64, device=device)
        # On the CPU, writing through a NumPy view is ten times as quick.
        self._view = self.values.numpy() if self.values.is_cpu else None

    def _set(self, entry: int, value: float) -> None:
        if self._view is None:
            # Unlike an assignment, this never waits for the device.
            self.values[entry].fill_(value)
        else:
            self._view[entry] = value

    def set_step(self, n_updates: int) -> None:
        self._set(STEP, n_updates)

    def set_rate(self, rate: float) -> None:
        self._set(RATE, rate)

    def tick(self, beta1: float, beta2: float) -> None:
        """Count a step, and correct the rate for moments that started at zero."""
        _tick(self.values, beta1, beta2)


def step(slot: Slot, gradient: Tensor, rule: Rule, clock: Clock) -> None:
    """Move a parameter up its gradient."""
    _step(gradient, slot, rule, clock.values)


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
    _centred_step(*gradients, slot, rule, clock.values, centring)
