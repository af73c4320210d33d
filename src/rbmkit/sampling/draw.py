"""Samples of a machine, with a burn-in chosen by watching pilot chains."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.sampling import mixing
from rbmkit.sampling.path import Path
from rbmkit.sampling.tempering import Tempering

_PILOT_CHAINS = 32  # From each kind of start.
_TRACE_LENGTH = 32
_FIRST_SWEEPS, _MOST_SWEEPS = 64, 8192
_PILOT_WORK = 2e11  # Multiply-adds of upward passes.
_FIRST_RUNGS, _MOST_RUNGS = 8, 48
_MOST_ROWS_AT_ONCE = 2048


class Draw(NamedTuple):
    rows: Tensor
    autocorrelation_time: float  # In sweeps; NaN if the burn-in was given.
    burn_in: int
    has_mixed: bool


class _Chains:
    """Plain Gibbs chains, or tempered ones on the given ladder."""

    def __init__(self, path: Path, start: Tensor, betas: Tensor | None) -> None:
        self.path, self.v = path, start
        self.ladder = None if betas is None else Tempering(start, len(betas))
        if self.ladder is not None and betas is not None:
            self.ladder.betas = betas

    @property
    def n_rungs(self) -> int:
        return 1 if self.ladder is None else len(self.ladder.betas)

    def advance(self, n_sweeps: int, stream: RandomStream) -> Tensor:
        for _ in range(n_sweeps):
            if self.ladder is None:
                self.v = self.path.machine.sweep(self.v, stream)
            else:
                self.ladder.sweep(self.path, stream)
                self.v = self.ladder.samples
        return self.v


def _tuned_ladder(path: Path, start: Tensor, stream: RandomStream) -> Tensor:
    ladder = Tempering(start[:16], _FIRST_RUNGS)
    for n_sweeps in (16, 16, 32, 32, 64):
        for _ in range(n_sweeps):
            ladder.sweep(path, stream)
        ladder.retune(min(max(math.ceil(2.5 * float(ladder.barrier())) + 1, 4), _MOST_RUNGS))
    return ladder.betas


def _cycled(rows: Tensor, n_rows: int) -> Tensor:
    return rows[torch.arange(n_rows, device=rows.device) % len(rows)]


def _pilot(
    path: Path, start: Tensor, betas: Tensor | None, stream: RandomStream
) -> tuple[float, int, bool]:
    """Run chains from ``start`` and from noise, doubling their length until they have mixed.

    Returns the autocorrelation time, the sweeps that were run, and whether they mixed.
    """
    machine = path.machine
    noise = path.draw_base(_PILOT_CHAINS, stream)
    chains = _Chains(path, torch.cat([_cycled(start, _PILOT_CHAINS), noise]), betas)
    affordable = _PILOT_WORK / (len(chains.v) * chains.n_rungs * machine.work_per_row)
    total = _FIRST_SWEEPS // 2
    chains.advance(total, stream)
    while True:
        directions, stride = mixing.leading_directions(chains.v), total // _TRACE_LENGTH
        states = (chains.advance(stride, stream) for _ in range(_TRACE_LENGTH))
        trace = torch.stack([mixing.summaries(machine, v, directions) for v in states])
        total *= 2
        time = stride * mixing.autocorrelation_time(trace)
        has_mixed = 10 * time <= total and mixing.have_met(*trace.split(_PILOT_CHAINS, 1))
        if has_mixed or 2 * total > min(_MOST_SWEEPS, affordable):
            return time, total, has_mixed


def draw(
    path: Path,
    start: Tensor,
    n_samples: int,
    stream: RandomStream,
    *,
    tempered: bool,
    n_sweeps: int | None,
) -> Draw:
    """Samples from chains begun at the rows ``start``, after ``n_sweeps`` or a measured burn-in."""
    start = start[stream.uniform(1, len(start))[0].argsort()]
    betas = _tuned_ladder(path, start, stream) if tempered else None
    time, burn_in, has_mixed = math.nan, n_sweeps or 0, True
    if n_sweeps is None:
        time, total, has_mixed = _pilot(path, start, betas, stream)
        # Chains met within the pilot's first half, which may take longer than a few times.
        burn_in = max(math.ceil(5 * time), total // 2) if has_mixed else total // 2
    spacing = burn_in if math.isnan(time) else min(math.ceil(2 * time), burn_in)
    most_rows = min(_MOST_ROWS_AT_ONCE, path.machine.rows_per_block)
    most_chains = max(1, most_rows // (1 if betas is None else len(betas)))
    n_rounds = math.ceil(n_samples / most_chains)
    chains = _Chains(path, _cycled(start, math.ceil(n_samples / n_rounds)), betas)
    rounds = [chains.advance(spacing if index else burn_in, stream) for index in range(n_rounds)]
    return Draw(torch.cat(rounds)[:n_samples], time, burn_in, has_mixed)
