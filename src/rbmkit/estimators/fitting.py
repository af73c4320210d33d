"""From an estimator's arguments and data to a trained model: starting, resuming, going on."""

import os
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import Table, as_table
from rbmkit.estimators import arguments, memory, runs
from rbmkit.estimators.checkpoints import Checkpoints
from rbmkit.estimators.fitted import Fitted
from rbmkit.estimators.progress import progress_bar
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.partition import is_quick_to_enumerate
from rbmkit.machine.build import Blueprint, build, sizes_of
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments, initialise
from rbmkit.training import health
from rbmkit.training.process_group import ProcessGroup
from rbmkit.training.settings import Settings
from rbmkit.training.trainer import Progress, Trainer
from rbmkit.training.update import Learner

if TYPE_CHECKING:
    from rbmkit.estimators.base import BaseRBM

File = str | os.PathLike[str]

# The settings that no stored state depends on, and that may so change between chunks.
_ADJUSTABLE = (
    *("learning_rate", "batch_size", "weight_decay", "noise_decay", "l1", "l1_squared"),
    *("sparsity", "sparsity_weight"),
)


class Design(NamedTuple):
    """The data as a table, its encoding, and the blueprint of each hidden layer."""

    table: Table
    encoding: Encoding
    hidden: list[Blueprint]


class Run(NamedTuple):
    """A model that is ready for its next update, with its training and validation rows."""

    fitted: Fitted
    rows: Rows
    validation: Rows | None


def machine_for(
    model: "BaseRBM", encoding: Encoding, hidden: list[Blueprint], n_rows: int
) -> Machine:
    """A machine of zeros, unless training it on ``n_rows`` rows could not fit in memory."""
    visible = encoding.layers()
    # A spike-and-slab energy has no term linear in v.
    if any(spec["kind"] == "spike_slab" for spec in hidden):
        visible = [spec | {"fit_bias": False} for spec in visible]
    blueprint, device = {"visible": visible, "hidden": hidden}, arguments.torch_device(model.device)
    n_rungs = arguments.whole("n_temperatures", model.n_temperatures, 2)
    n_chains = arguments.whole("n_chains", model.n_chains) * (
        n_rungs if model.algorithm == "pt" else 1
    )
    batch = min(n_rows, arguments.whole("batch_size", model.batch_size))
    memory.check_training(*sizes_of(hidden, encoding.width), batch, n_chains, device)
    return build(blueprint, arguments.torch_dtype(model.dtype), device)


def settings_for(model: "BaseRBM", machine: Machine, n_rows: float, seed: int) -> Settings:
    """The model's arguments, with every "auto" resolved by its own rules."""
    return model._defaults(model._arguments(), machine, n_rows).settings(seed)


def start(
    model: "BaseRBM", design: Design, sample_weight: Any, X_val: Any, seed: int, *, is_chunk: bool
) -> Run:
    """A new model at its starting point."""
    table, encoding, hidden = design
    machine = machine_for(model, encoding, hidden, table.n_rows)
    place: dict[str, Any] = {"dtype": machine.dtype, "device": machine.device}
    rows, validation = Rows(table, encoding, weights=sample_weight, **place), None
    mean_weight = rows.mean_weight
    if X_val is not None:
        validation = _validation_rows(model, X_val, encoding, machine)
    elif arguments.flag("early_stopping", model.early_stopping) and not is_chunk:
        rows, validation = _hold_out(rows, model.validation_fraction, seed)
    share = 1.0
    if rows.weights is not None and not is_chunk:  # Kish's (Σw)² / Σw², for weights of mean 1.
        share = 1 / float(rows.weights.double().square().mean())
    defaults = model._defaults(model._arguments(), machine, len(rows), round(share, 6) or share)
    settings = defaults.for_chunks(seed) if is_chunk else defaults.settings(seed)
    mean, variance = (moment.to(**place) for moment in rows.moments())
    model._adapt_to(machine, rows)
    rng = RandomStream(~seed, machine.device)
    moments = initialise(machine, mean, variance, len(rows), settings.initial_activity, rng)
    learner = Learner(machine, settings, moments)
    return Run(Fitted(encoding, learner, mean_weight=mean_weight), rows, validation)


def _validation_rows(model: "BaseRBM", X_val: Any, encoding: Encoding, machine: Machine) -> Rows:
    try:
        table = encoding.align(as_table(model._flat(X_val, machine)), type(model).__name__)
        rows = Rows(table, encoding, dtype=machine.dtype, device=machine.device)
        rows.moments()  # Finds bad cells now rather than after an epoch.
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In X_val: {error}") from None
    return rows


def _hold_out(rows: Rows, fraction: Any, seed: int) -> tuple[Rows, Rows]:
    share = arguments.number("validation_fraction", fraction, below=1)
    order = np.random.default_rng(seed).permutation(len(rows))
    if rows.weights is not None:  # Either side needs rows that count.
        order = order[(rows.weights > 0).cpu().numpy()[order]]
    if len(order) < 2:
        raise ValueError(
            "early_stopping cannot split 1 sample: give X_val, or more rows of positive weight."
        )
    n_held = min(max(1, round(share * len(order))), len(order) - 1)
    return rows.subset(np.sort(order[n_held:])), rows.subset(np.sort(order[:n_held]))


def begin_run(
    model: "BaseRBM",
    X: Any,
    sample_weight: Any,
    X_val: Any,
    resume_from: File | None,
    group: ProcessGroup,
) -> Run:
    """The state that every rank starts from, new or saved."""
    checkpoint = group.on_leader(lambda: runs.read_checkpoint(resume_from, type(model)))
    seed = group.on_leader(lambda: arguments.seed_from(model.random_state))
    design, given = model._design(X, sample_weight), model._arguments()
    if checkpoint is not None:
        if not isinstance(model.random_state, Integral):
            seed = checkpoint.state["signature"]["seed"]
        design = design._replace(encoding=runs.resumed_encoding(design.encoding, given, checkpoint))
    run = start(model, design, sample_weight, X_val, seed, is_chunk=False)
    signature = run.fitted.signature = runs.signature(*run)
    runs.check_agreement(signature, group)
    if checkpoint is not None:
        runs.check_resumable(signature, given, checkpoint)
    elif group.size == 1:
        return run
    state = checkpoint.state if checkpoint else group.on_leader(run.fitted.detached)
    return run._replace(fitted=Fitted.from_detached(state, run.fitted.machine.device))


def train(
    model: "BaseRBM", run: Run, group: ProcessGroup, checkpoint: File | None, interval: float
) -> None:
    """Train to the end, and note the faults of the result."""
    fitted, rows, validation = run
    offset = fitted.encoding.log_jacobian
    trainer = Trainer(fitted.learner, fitted.progress, rows, validation, offset=offset, group=group)
    fitted.faults = []
    with ExitStack() as stack:
        if checkpoint is not None:
            saver = Checkpoints(model, trainer, checkpoint, interval)
            trainer.observers.append(stack.enter_context(saver).poll)
        if model.verbose and group.is_leader:
            report = stack.enter_context(progress_bar(type(model).__name__))
            trainer.observers.append(lambda: report(trainer.share_done, trainer.latest))
        trainer.run(lambda: model.callback is not None and model.callback(model))
        fitted.faults, log_z = trainer.assess()
        # This replaces any log Z that a callback left. A quick exact sum beats the tracked one.
        fitted.log_partition = None if log_z and is_quick_to_enumerate(fitted.machine) else log_z


def take_in(model: "BaseRBM", fitted: Fitted, rows: Rows) -> None:
    """Make a fitted model ready for one more chunk. Bad input leaves it as it was."""
    learner, seen = fitted.learner, fitted.moments
    mean, variance = rows.moments()
    n_rows = seen.n_rows + len(rows)
    given = model._arguments() | {"algorithm": learner.settings.algorithm}  # "auto" has chosen.
    new = model._defaults(given, fitted.machine, n_rows).settings(learner.settings.seed)
    model._adapt_to(fitted.machine, rows)
    adjusted = {name: getattr(new, name) for name in _ADJUSTABLE}
    learner.settings = replace(learner.settings, n_restarts=0, fallback=None, **adjusted)
    # Weights count against those of every row so far, not only against their own chunk's.
    fitted.mean_weight += (rows.mean_weight - fitted.mean_weight) * (len(rows) / n_rows)
    importance = rows.mean_weight / fitted.mean_weight
    rows.scale_weights(importance)
    seen.n_rows = n_rows - importance * len(rows)
    seen.absorb(Moments(mean, variance, seen.activity, importance * len(rows)))
    seen.n_rows = n_rows
    learner.optimizer.follow_mean()
    old = fitted.progress
    fitted.progress = Progress(old.epoch, history=old.history, adjustments=old.adjustments)
    fitted.signature = None


def train_on_chunk(fitted: Fitted, rows: Rows) -> None:
    """One pass at a constant rate."""
    is_sound = Trainer(fitted.learner, fitted.progress, rows).run_chunk()
    fitted.faults = [] if is_sound else [health.divergence(fitted.learner)]
