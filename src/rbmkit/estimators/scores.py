"""Free energies and likelihoods, in nats and in the units of the user's data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.data import cells
from rbmkit.data.rows import Rows
from rbmkit.estimators import memory
from rbmkit.estimators.arguments import choice, is_auto, whole
from rbmkit.estimators.fitted import Array, Fitted
from rbmkit.estimators.progress import row_progress
from rbmkit.inference.clamped import draw_missing, replicated
from rbmkit.inference.unseen import with_least_likely
from rbmkit.likelihood import partition
from rbmkit.likelihood import rows as row_scores

_N_COMPLETIONS, _COMPLETING_SWEEPS = 16, 25
_GREY_LEVELS = (
    "X has grey levels in Bernoulli columns, and those have no probability: the scores can rank "
    'rows but are not log-likelihoods. Threshold X, or fit with visible="gaussian".'
)
_ONLY_A_BOUND = (
    "The score of a deep machine is a lower bound on the log-likelihood, as far as log Z is right: "
    "its hidden layers are not summed out exactly."
)


def _scored_blocks(
    fitted: Fitted, rows: Rows, score: Callable[[Tensor, Any], Tensor], verbose: int
) -> Array:
    """``score(units, cells)`` for each row, lowered for each label that training never showed."""
    encoding, machine, start = fitted.encoding, fitted.precise, 0
    found = np.empty(len(rows))
    with torch.no_grad(), row_progress("Scoring", len(rows), verbose) as advance:
        for v, chunk in rows.with_cells(machine.rows_per_block):
            rarity: Tensor | float = 0.0
            if encoding.columns.labels and v.isnan().any():
                unseen = torch.from_numpy(encoding.unseen(chunk, v.numpy(force=True)))
                v, rarity = with_least_likely(machine, fitted.moments, v, unseen.to(v.device))
            found[start : start + len(v)] = (score(v, chunk) + rarity).numpy(force=True)
            start += len(v)
            advance(len(v))
    return found


def _log_density(fitted: Fitted, v: Tensor, chunk: Any) -> Tensor:
    """log p*(x) of each row's observed cells, in the user's units."""
    energy = row_scores.free_energy(fitted.precise, fitted.moments, v)
    detail = torch.from_numpy(fitted.encoding.log_detail(chunk)).to(v)
    return detail - energy - fitted.encoding.log_jacobian(v)


def _expected_log_density(fitted: Fitted, v: Tensor, chunk: Any) -> Tensor:
    """The mean of log p*(x) over draws of each row's gaps.

    Averaged over rows it is the same whichever cells are missing, since a completed row is then
    a row of the model like any other.
    """
    encoding, machine, chunk = fitted.encoding, fitted.precise, cells.dense(chunk)
    is_gap = cells.missing(chunk) & ~encoding.columns.is_empty
    gappy: Any = is_gap.any(1)  # It indexes tensors too.
    total = v.new_zeros(len(v))
    if not gappy.all():
        total[~gappy] = _log_density(fitted, v[~gappy], chunk[~gappy])
    v, chunk, is_gap = v[gappy], chunk[gappy], is_gap[gappy]
    start = fitted.moments.even_mean(machine)
    for seed in range(_N_COMPLETIONS if gappy.any() else 0):
        x = draw_missing(machine, v, start, _COMPLETING_SWEEPS, replicated(v, 1, seed)[1])
        x, whole_cells = x[:, : v.shape[1]], chunk
        if encoding.columns.bins is not None:  # The same quantile in each bin, whatever the batch.
            quantile = partial(np.full, fill_value=(seed + 0.5) / _N_COMPLETIONS)
            whole_cells = np.where(
                is_gap, encoding.decoded(x, False, quantile, chunk).numbers, chunk
            )
        total[gappy] += _log_density(fitted, x, whole_cells) / _N_COMPLETIONS
    return total


def free_energies(
    fitted: Fitted, rows: Rows, gaps: Any = "marginal", verbose: int = 0
) -> tuple[Array, list[str]]:
    """F(x), and the reasons why -F(x) - log Z is not simply a log-likelihood."""
    is_marginal, grey = choice("gaps", gaps, ("marginal", "expected")) == "marginal", []

    def score(v: Tensor, chunk: Any) -> Tensor:
        binary = v[:, : fitted.encoding.n_bernoulli]
        grey.append(bool(((binary > 0) & (binary < 1)).any()))
        return (_log_density if is_marginal else _expected_log_density)(fitted, v, chunk)

    found = -_scored_blocks(fitted, rows, score, verbose)
    return found, [_GREY_LEVELS] * any(grey) + [_ONLY_A_BOUND] * fitted.machine.is_deep


def log_partition(
    fitted: Fitted, method: Any, n_chains: Any, n_steps: Any, random_state: Any
) -> partition.LogPartition:
    """The stored log Z if the arguments are the defaults, and otherwise a new one to store."""
    is_default = (method, n_chains, n_steps, random_state) == ("auto", 100, "auto", 0)
    if is_default and (known := fitted.log_partition) is not None:
        return known
    machine, n_chains = fitted.machine, whole("n_chains", n_chains, 2)
    n_steps = None if is_auto(n_steps) else whole("n_steps", n_steps)
    n_units = machine.visible.size + machine.n_hidden
    memory.check_annealing(n_chains, n_steps or 0, n_units, machine.device)
    found = fitted.log_partition = partition.log_partition(
        machine,
        fitted.moments,
        fitted.chains,
        fitted.rng(random_state),
        method=choice("method", method, ("auto", "exact", "ais", "trajectory")),
        n_chains=n_chains,
        n_steps=n_steps,
        trajectory=fitted.trajectory,
    )
    return found


def pseudo_likelihoods(fitted: Fitted, rows: Rows) -> Array:
    """Σ_j log p(x_j | the other columns) for each row."""
    machine = fitted.precise
    if machine.is_deep:
        raise ValueError("A deep machine has no exact pseudo-likelihood. Use score_samples.")
    if fitted.encoding.n_gaussian:
        raise ValueError(
            "The pseudo-likelihood has no closed form for Gaussian columns. Use score_samples."
        )

    def scored(v: Tensor, chunk: Any) -> Tensor:
        if (v != v.round()).any():
            raise ValueError(
                "The pseudo-likelihood is not defined for rows with missing entries or grey "
                "levels. Use score_samples."
            )
        detail = torch.from_numpy(fitted.encoding.log_detail(chunk)).to(v)
        return row_scores.pseudo_likelihood(machine, v) + detail

    return _scored_blocks(fitted, rows, scored, 0)
