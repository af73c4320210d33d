"""The missing pixels of images that a model sees whitened.

A gap touches every whitened unit, so no unit can be held. The pixels themselves move instead, by
Hamiltonian Monte Carlo.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.whitened import WhitenedEncoding
from rbmkit.estimators.progress import row_progress
from rbmkit.inference.clamped import replicated
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.hamiltonian import Energy, hamiltonian_step
from rbmkit.machine.machine import Machine

_LEAPS = 10
_LEAST_BURN_IN = 25
_FIRST_STEP, _WANTED_CHANCE = 0.1, 0.7


def pixel_energy(
    machine: Machine, encoding: WhitenedEncoding, standard: Tensor, whitened: Tensor
) -> Tensor:
    """-log p of standardised pixels, up to a constant, given also their product with the matrix."""
    if encoding.contrast is None:
        return machine.free_energy(whitened)
    shrink = math.sqrt(encoding.width) / whitened.norm(dim=1)
    contrast: Tensor = encoding.contrast.energy(standard.norm(dim=1).log())
    radial: Tensor = contrast - encoding.width * shrink.log()
    return machine.free_energy(whitened * shrink[:, None]) + radial


def trajectories(
    energy: Energy, x: Tensor, n_tuning: int, n_kept: int, rng: RandomStream
) -> Iterator[Tensor]:
    """The ends of ``n_kept`` trajectories, after those that tune each row's step size."""
    step = x.new_full((len(x), 1), _FIRST_STEP)
    for index in range(n_tuning):
        x, chance = hamiltonian_step(energy, x, rng, step, _LEAPS)
        step *= ((chance[:, None] - _WANTED_CHANCE) / math.sqrt(1 + index)).exp()
    for _ in range(n_kept):
        x = hamiltonian_step(energy, x, rng, step, _LEAPS)[0]
        yield x


class _Hole:
    """One pattern of gaps, in coordinates along which the whitened image moves at unit speed."""

    def __init__(self, machine: Machine, encoding: WhitenedEncoding, is_gap: Tensor) -> None:
        self.machine, self.encoding, self.is_gap = machine, encoding, is_gap
        self.matrix = torch.from_numpy(encoding.matrix).to(machine.like)
        basis, triangle = torch.linalg.qr(self.matrix[is_gap].T)
        self.to_whitened, self.to_pixels = basis.T.contiguous(), torch.linalg.inv(triangle).T

    def filled(self, rows: Tensor, n_steps: int, rng: RandomStream, *, is_draw: bool) -> Tensor:
        known = rows.nan_to_num(0.0)
        fixed, observed = known @ self.matrix, known.norm(dim=1, keepdim=True)

        def energy(x: Tensor) -> Tensor:
            same_length = torch.cat([observed, x @ self.to_pixels], 1)
            whitened = fixed.addmm(x, self.to_whitened)
            return pixel_energy(self.machine, self.encoding, same_length, whitened)

        # Chains start about the fill that makes the whitened image shortest, as a Gaussian would.
        x = -fixed @ self.to_whitened.T
        x += _FIRST_STEP * rng.normal(*x.shape).to(x)
        ends = trajectories(energy, x, max(_LEAST_BURN_IN, n_steps // 2), n_steps, rng)
        total = torch.zeros_like(x)
        for x in ends:
            total += x
        known[:, self.is_gap] = (x if is_draw else total / n_steps) @ self.to_pixels
        return known


@torch.no_grad()
def filled_copies(
    machine: Machine,
    encoding: WhitenedEncoding,
    standard: Tensor,
    n_steps: int,
    source: RandomStream | int,
    n_copies: int,
    verbose: int,
) -> Tensor:
    """[copies, rows, D]: standardised pixels whose gaps are draws from a stream, or else means.

    For means, ``source`` is a seed, and a row's random numbers follow its contents.
    """
    copies, is_draw = standard.repeat(n_copies, 1), isinstance(source, RandomStream)
    patterns, owners = np.unique(standard.isnan().numpy(force=True), axis=0, return_inverse=True)
    with row_progress("Filling", len(copies), verbose) as advance:
        for index, pattern in enumerate(patterns):
            members = torch.from_numpy(np.flatnonzero(np.tile(owners.ravel() == index, n_copies)))
            if not pattern.any():
                advance(len(members))
                continue
            hole = _Hole(machine, encoding, torch.from_numpy(pattern).to(machine.device))
            for block in members.to(machine.device).split(machine.rows_per_block):
                rows = copies[block]
                rng = source if isinstance(source, RandomStream) else replicated(rows, 1, source)[1]
                copies[block] = hole.filled(rows, n_steps, rng, is_draw=is_draw)
                advance(len(block))
    return copies.view(n_copies, *standard.shape)
