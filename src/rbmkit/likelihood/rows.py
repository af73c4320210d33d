"""Free energies and pseudo-likelihoods of rows."""

import torch
from torch import Tensor

from rbmkit.inference.mean_field import posterior_of
from rbmkit.likelihood.annealing import marginal_free_energy
from rbmkit.machine.edge import LINEAR
from rbmkit.machine.layers.bernoulli import Bernoulli
from rbmkit.machine.layers.categorical import Categorical
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments
from rbmkit.sampling.temperatures import TemperedMachine


def free_energy(
    machine: Machine, moments: Moments, rows: Tensor, n_replicas: int = 8, n_steps: int = 100
) -> Tensor:
    """F(v), with any missing (NaN) entries summed out by ``n_replicas`` annealing runs.

    For a deep machine, a complete row gets its mean-field bound.
    """
    energies = posterior_of(machine, moments).free_energy(rows.nan_to_num(0.0))
    gappy = rows.isnan().any(1).nonzero()[:, 0]
    if len(gappy):
        tempered = TemperedMachine(machine, moments)
        for block in gappy.split(max(1, machine.rows_per_block // n_replicas)):
            marginal = marginal_free_energy(tempered, rows[block], n_replicas, n_steps)
            energies[block] = marginal.to(energies.dtype)
    return energies


def pseudo_likelihood(machine: Machine, rows: Tensor) -> Tensor:
    """Σ_columns log p(column | all others), for complete rows of discrete units."""
    scores = rows.new_zeros(len(rows))
    for part, span, statistics in parts_of(machine.visible):
        if not isinstance(part, Bernoulli | Categorical):
            raise ValueError(
                "The pseudo-likelihood has no closed form for Gaussian columns. Use score_samples."
            )
        # What each unit adds to the hidden layers' inputs.
        effects = {e.upper: {LINEAR: e.weights[statistics]} for e in machine.edges.values()}
        for index, v in enumerate(rows):
            inputs, own = machine.up(v[None]), v[span]
            moved = {
                name: {key: inputs[name][key] + _changes(part, own, e) for key, e in effect.items()}
                for name, effect in effects.items()
            }
            gains = machine.odd_log_partition(moved) - machine.odd_log_partition(inputs)
            gains += _changes(part, own, part.bias[:, None])[:, 0]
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
