"""Samples of a fitted model, and Gibbs steps from given rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.rows import Rows
from rbmkit.estimators import memory
from rbmkit.estimators.arguments import choice, is_auto, number, whole
from rbmkit.estimators.fitted import Fitted
from rbmkit.kernels.random import RandomStream
from rbmkit.machine import variants
from rbmkit.machine.layers.real import RealUnits
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import hidden_activities
from rbmkit.machine.tensors import side_by_side
from rbmkit.sampling import trajectory
from rbmkit.sampling.draw import draw
from rbmkit.sampling.temperatures import TemperedMachine
from rbmkit.training.monitor import spread_indices

_MOST_STARTS = 2000
_OFF_THE_LADDER = (
    "The parameters have been changed far from those that training left, so its ladder may miss "
    'a mode. Compare the samples with those of method="tempering" (--method).'
)


def _hidden_values(hidden: Any, n_hidden: int) -> Tensor:
    if isinstance(hidden, Mapping):
        values = np.full(n_hidden, np.nan)
        for unit, value in hidden.items():
            values[whole("each unit in hidden", unit, 0, n_hidden - 1)] = value
    else:
        values = np.array(hidden, np.float64)
    if values.shape != (n_hidden,):
        raise ValueError(
            f"hidden must be a dict from unit to value, or {n_hidden} values with NaN for "
            f"the free units, not of shape {values.shape}."
        )
    return torch.from_numpy(values)


def sampled_machine(machine: Machine, beta: Any, hidden: Any) -> Machine:
    """The machine itself, or a copy at another temperature or with hidden units held."""
    if (beta := number("beta", beta)) != 1:
        machine = variants.at_temperature(machine, beta)
    if hidden is not None:
        machine = variants.with_hidden(machine, _hidden_values(hidden, machine.n_hidden))
    return machine


def sample(
    fitted: Fitted,
    machine: Machine,
    n_samples: Any,
    rng: RandomStream,
    *,
    method: Any,
    n_steps: Any,
    start: Rows | None,
    mean: bool,
    beta: float,
) -> tuple[Tensor, list[str]]:
    """Visible rows of ``machine``, and what is doubtful about them."""
    n_samples = whole("n_samples", n_samples)
    method = choice("method", method, ("auto", "gibbs", "tempering", "trajectory"))
    n_sweeps = None if is_auto(n_steps) else whole("n_steps", n_steps)
    memory.check_sampling(n_samples, machine.n_even, machine.device)
    if method == "trajectory" and start is not None:
        raise ValueError(
            'method="trajectory" takes no start: its rows begin at the ladder\'s foot.'
        )
    if method == "trajectory" or (method == "auto" and fitted.trajectory and start is None):
        x, doubts = _climbed(fitted, machine, n_samples, rng, n_sweeps, method, beta)
    else:
        x, doubts = _from_chains(fitted, machine, n_samples, rng, n_sweeps, method, start)
    if not mean:
        return machine.split(x)[machine.visible_name], doubts
    inputs = machine.down(machine.sample_odd(machine.up(x), rng))
    return machine.visible.activity(inputs[machine.visible_name]), doubts


def _climbed(
    fitted: Fitted,
    machine: Machine,
    n_samples: int,
    rng: RandomStream,
    n_sweeps: int | None,
    method: str,
    beta: float,
) -> tuple[Tensor, list[str]]:
    if fitted.trajectory is None:
        raise ValueError(trajectory.NO_TRAJECTORY)
    ladder, chains = fitted.trajectory, fitted.learner.chains
    doubts = [] if ladder.leads_to(fitted.machine, chains) else [_OFF_THE_LADDER]
    if beta != 1 and any(isinstance(layer, RealUnits) for layer in machine.hidden.values()):
        # Their variance is no parameter, so every rung takes the machine's, and must match it.
        models = (trajectory.thawed(fitted.machine, rung) for rung in ladder.rungs)
        rungs = [variants.at_temperature(model, beta).parameters() for model in models]
        ladder = replace(ladder, rungs=rungs)
    # Training's own climb was slower than a call can afford, so its rows weigh the modes better.
    may_reuse = method == "auto" and n_sweeps is None and machine is fitted.machine
    tempering = fitted.learner.tempering
    if may_reuse and tempering and (kept := tempering.population_of(machine)):
        found = trajectory.redraw(ladder, machine, kept, n_samples, rng)
    else:
        found = trajectory.draw(ladder, machine, fitted.moments, chains, n_samples, rng, n_sweeps)
    doubt = (
        f"The rows have not mixed in a climb of {found.n_sweeps} sweeps: they descend from only "
        f"about {found.n_effective:.0f} independent ones. The samples may weigh the model's modes "
        "wrongly. Try a larger n_steps (--steps)."
    )
    return found.rows, doubts + [doubt] * (found.n_effective < found.n_needed)


def _from_chains(
    fitted: Fitted,
    machine: Machine,
    n_samples: int,
    rng: RandomStream,
    n_sweeps: int | None,
    method: str,
    start: Rows | None,
) -> tuple[Tensor, list[str]]:
    chains = fitted.chains
    if start is not None:
        chains = fitted.completed(start.take(spread_indices(len(start), _MOST_STARTS)), rng)
    elif chains is None:
        chains = TemperedMachine(machine, fitted.moments).draw_base(n_samples, rng)
    may_choose = method == "auto" and start is None and n_sweeps is None
    tempered = None if may_choose else method == "tempering"
    found = draw(
        machine, fitted.moments, chains, n_samples, rng, tempered=tempered, n_sweeps=n_sweeps
    )
    if found.has_mixed:
        return found.rows, []
    remedy = (
        "a large n_steps (--steps)" if method == "tempering" else 'method="tempering" (--method)'
    )
    if fitted.trajectory is not None:
        remedy = 'method="trajectory" (--method)'
    elif machine.is_dense:
        remedy += ', or fit with algorithm="ptt"'
    return found.rows, [
        f"The chains have not mixed in {found.n_checked} sweeps: those from the data "
        "and from noise have not met, or move too slowly (autocorrelation time "
        f"{found.autocorrelation_time:.0f} sweeps or more). The samples may weigh the "
        f"model's modes wrongly. Try {remedy}."
    ]


def moved(fitted: Fitted, v: Tensor, rng: RandomStream, n_sweeps: int) -> Tensor:
    """Visible rows after Gibbs sweeps."""
    x = fitted.machine.sweep(fitted.completed(v, rng), rng, n_sweeps=n_sweeps)
    return x[:, : v.shape[1]]


def hidden_draw(fitted: Fitted, v: Tensor, rng: RandomStream) -> Tensor:
    """One draw of every hidden unit, with a spike for a spike and slab."""
    machine, x = fitted.machine, fitted.completed(v, rng)
    odd = {
        name: machine.odd[name].statistic(
            machine.odd[name].sample(inputs, rng), machine.odd[name].upward_channel
        )
        for name, inputs in machine.up(x).items()
    }
    return side_by_side(hidden_activities(machine, x, odd))
