"""Free energies and pseudo-likelihoods of rows."""

import torch
from torch import Tensor

from rbmkit.kernels.categorical import Blocks
from rbmkit.likelihood.annealing import marginal_free_energy
from rbmkit.machine.machine import Machine
from rbmkit.machine.signals import Field
from rbmkit.sampling.path import Moments, Path


def free_energy(
    machine: Machine, moments: Moments, rows: Tensor, n_replicas: int = 8, n_steps: int = 100
) -> Tensor:
    """F(v), with any missing (NaN) entries summed out by ``n_replicas`` annealing runs."""
    energies = machine.free_energy(rows.nan_to_num(0.0))
    gappy = rows.isnan().any(1).nonzero()[:, 0]
    if len(gappy):
        path = Path(machine, moments)
        for block in gappy.split(max(1, machine.rows_per_block // n_replicas)):
            marginal = marginal_free_energy(path, rows[block], n_replicas, n_steps)
            energies[block] = marginal.to(energies.dtype)
    return energies


def pseudo_likelihood(machine: Machine, rows: Tensor) -> Tensor:
    """Σ_columns log p(column | all others), for complete rows of discrete units."""
    visible, (group,) = machine.visible, machine.groups
    n_binary = visible.n_bernoulli
    blocks = Blocks(visible.category_sizes, rows.device) if visible.category_sizes else None
    joint = torch.cat([group.weights, visible.bias[:, None]], 1)
    scores = rows.new_zeros(len(rows))
    for index, (v, field) in enumerate(zip(rows, machine.up(rows)[0].linear, strict=True)):
        # Row j is what flipping unit j, or choosing category j, adds to (field, a·v).
        changes = joint * (1 - 2 * v[:, None])
        if blocks is not None:
            chosen = blocks.sum(joint[n_binary:] * v[n_binary:, None], dim=0)
            changes[n_binary:] = joint[n_binary:] - chosen[blocks.owner]
        gains = group.units.log_partition(Field(field + changes[:, :-1])) + changes[:, -1]
        gains -= group.units.log_partition(Field(field[None]))
        scores[index] = torch.nn.functional.logsigmoid(-gains[:n_binary]).sum()
        if blocks is not None:
            scores[index] -= blocks.log_partitions(gains[None, n_binary:]).sum()
    return scores
