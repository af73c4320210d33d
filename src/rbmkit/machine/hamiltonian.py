"""Hamiltonian Monte Carlo, for real units whose conditional cannot be drawn from."""

from collections.abc import Callable

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream

Energy = Callable[[Tensor], Tensor]


def _with_slope(energy: Energy, x: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        value = energy(leaf)
        if value.shape != x.shape[:1]:
            raise ValueError(f"energy must give one number a row, not shape {tuple(value.shape)}.")
        return value.detach(), torch.autograd.grad(value.sum(), leaf)[0]


def hamiltonian_step(
    energy: Energy, x: Tensor, rng: RandomStream, step_size: Tensor | float, n_leaps: int = 20
) -> tuple[Tensor, Tensor]:
    """One trajectory from each row, and the Metropolis test that makes it keep exp(-energy).

    Parameters
    ----------
    energy : from rows [chains, D] to their energies [chains], in torch, such as ``free_energy``.
    x : the rows.
    rng : the random numbers.
    step_size : of a leapfrog step, as a number or [chains, 1]. Each trajectory varies it by up to
        a fifth, so that none is periodic. The law is kept only while it does not follow ``x``.
    n_leaps : the leapfrog steps.

    Returns
    -------
    The new rows, and the chance [chains] that each trajectory had of being accepted.

    Examples
    --------
    >>> v, chance = hamiltonian_step(machine.free_energy, v, RandomStream(0), 0.1)
    """
    if n_leaps < 1:
        raise ValueError(f"n_leaps must be at least 1, not {n_leaps}.")
    jitter, threshold = rng.uniform(len(x), 2).to(x).split(1, 1)
    step, momentum = step_size * (0.8 + 0.4 * jitter), rng.normal(*x.shape).to(x)
    potential, slope = _with_slope(energy, x)
    before, end = potential + 0.5 * momentum.square().sum(1), x
    for leap in range(n_leaps):
        momentum = momentum.addcmul(step, slope, value=-1 if leap else -0.5)
        end = end.addcmul(step, momentum)
        potential, slope = _with_slope(energy, end)
    after = potential + 0.5 * momentum.addcmul(step, slope, value=-0.5).square().sum(1)
    chance = (before - after).clamp(max=0).exp().nan_to_num(0)
    return torch.where(threshold < chance[:, None], end, x), chance
