"""Free energies and likelihoods, in nats and in the units of the user's data."""

from typing import Any

from torch import Tensor

from rbmkit.data.rows import Rows
from rbmkit.estimators import memory
from rbmkit.estimators.arguments import choice, is_auto, whole
from rbmkit.estimators.fitted import Array, Fitted, map_rows
from rbmkit.likelihood import partition
from rbmkit.likelihood import rows as row_scores

_GREY_LEVELS = (
    "X has grey levels in Bernoulli columns, and those have no probability: the scores can rank "
    'rows but are not log-likelihoods. Threshold X, or fit with visible="gaussian".'
)
_ONLY_A_BOUND = (
    "The score of a deep machine is a lower bound on the log-likelihood, as far as log Z is right: "
    "its hidden layers are not summed out exactly."
)


def free_energies(fitted: Fitted, rows: Rows) -> tuple[Array, list[str]]:
    """F(x), and the reasons why -F(x) - log Z is not simply a log-likelihood."""
    machine, grey = fitted.precise, []

    def energies(v: Tensor) -> Tensor:
        binary = v[:, : fitted.encoding.n_bernoulli]
        grey.append(bool(((binary > 0) & (binary < 1)).any()))
        return row_scores.free_energy(machine, fitted.moments, v) + fitted.encoding.log_jacobian(v)

    found = map_rows(rows, machine, energies)
    return found, [_GREY_LEVELS] * any(grey) + [_ONLY_A_BOUND] * machine.is_deep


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
        method=choice("method", method, ("auto", "exact", "ais")),
        n_chains=n_chains,
        n_steps=n_steps,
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

    def scored(v: Tensor) -> Tensor:
        if (v != v.round()).any():
            raise ValueError(
                "The pseudo-likelihood is not defined for rows with missing entries or grey "
                "levels. Use score_samples."
            )
        return row_scores.pseudo_likelihood(machine, v)

    return map_rows(rows, machine, scored)
