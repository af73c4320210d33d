"""Free energies and pseudo-likelihoods of rows."""

import math

import torch
from torch import Tensor

from rbmkit.inference import enumerated
from rbmkit.inference.clamped import replicated
from rbmkit.inference.fused import Fused
from rbmkit.inference.mean_field import posterior_of
from rbmkit.likelihood.annealing import marginal_free_energy
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.layers.bernoulli import Bernoulli
from rbmkit.machine.layers.binned import unit_weights
from rbmkit.machine.layers.categorical import Categorical
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments
from rbmkit.sampling.temperatures import TemperedMachine


def free_energy(
    machine: Machine, moments: Moments, rows: Tensor, n_replicas: int = 8, n_steps: int = 100
) -> Tensor:
    """F(v), with any gaps summed out: exactly if they are few, or else by annealing runs.

    For a deep machine, a complete row gets its mean-field bound.
    """
    energies = posterior_of(machine, moments).free_energy(rows.nan_to_num(0.0))
    is_gappy = rows.isnan().any(1)
    if not is_gappy.any():
        return energies
    is_few = is_gappy & enumerated.has_few_gaps(machine, rows)
    if is_few.any():
        energies[is_few] = enumerated.free_energy(machine, rows[is_few])
    if len(rest := (is_gappy & ~is_few).nonzero()[:, 0]):
        for block in rest.split(max(1, machine.rows_per_block // n_replicas)):
            marginal = annealed_free_energy(machine, moments, rows[block], n_replicas, n_steps)
            energies[block] = marginal.to(energies.dtype)
    return energies


def annealed_free_energy(
    machine: Machine, moments: Moments, rows: Tensor, n_replicas: int, n_steps: int
) -> Tensor:
    """An estimate of -log Σ exp(-F) over each row's gaps, which depends on that row alone."""
    if (fused := Fused.of(machine)) is None:
        return marginal_free_energy(TemperedMachine(machine, moments), rows, n_replicas, n_steps)
    copies, rng = replicated(rows, n_replicas, seed=0)
    log_weights = fused.log_weights(copies, moments, n_steps, rng).view(n_replicas, -1)
    return math.log(n_replicas) - log_weights.logsumexp(0)


def pseudo_likelihood(machine: Machine, rows: Tensor) -> Tensor:
    """Σ_columns log p(column | all others), for complete rows of discrete units."""
    scores = rows.new_zeros(len(rows))
    # What each unit adds to the hidden layers' inputs.
    sent = {e.upper: unit_weights(machine.visible, e.weights) for e in machine.edges.values()}
    for part, span, _ in parts_of(machine.visible):
        if not isinstance(part, Bernoulli | Categorical):
            raise ValueError(
                "The pseudo-likelihood has no closed form for Gaussian columns. Use score_samples."
            )
        for index, v in enumerate(rows):
            inputs, state = machine.up(v[None]), v[span]
            moved = {
                name: {LINEAR: inputs[name][LINEAR] + _changes(part, state, effects[span])}
                for name, effects in sent.items()
            }
            gains = machine.odd_log_partition(moved) - machine.odd_log_partition(inputs)
            gains += _changes(part, state, part.bias[:, None])[:, 0]
            if isinstance(part, Categorical):
                scores[index] -= part.blocks.log_partitions(gains[None]).sum()
            else:
                scores[index] += torch.nn.functional.logsigmoid(-gains).sum()
    return scores


def _changes(part: Bernoulli | Categorical, state: Tensor, effects: Tensor) -> Tensor:
    """Row j is what flipping unit j, or choosing category j, adds to ``state @ effects``."""
    if isinstance(part, Bernoulli):
        return effects * (1 - 2 * state[:, None])
    return effects - part.blocks.sum(effects * state[:, None], dim=0)[part.blocks.owner]
