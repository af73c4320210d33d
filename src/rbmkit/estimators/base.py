"""The arguments that every RBM shares, and fitting."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import Table, as_table
from rbmkit.estimators import arguments, defaults
from rbmkit.estimators.checkpoints import SECONDS_BETWEEN_SAVES, Checkpoints
from rbmkit.estimators.features import Features
from rbmkit.estimators.fitted import Fitted
from rbmkit.estimators.generation import Generation
from rbmkit.estimators.inspection import Inspection
from rbmkit.estimators.persistence import load
from rbmkit.estimators.progress import progress_bar
from rbmkit.estimators.scoring import Scoring
from rbmkit.exceptions import TrainingWarning
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.build import Blueprint, build, initialise
from rbmkit.machine.machine import Machine
from rbmkit.sampling.path import Moments
from rbmkit.training import health
from rbmkit.training.learner import Learner
from rbmkit.training.settings import Settings
from rbmkit.training.trainer import Trainer

# The data as a table, its encoding, and the blueprint of each hidden group.
Design = tuple[Table, Encoding, dict[str, Blueprint]]

_DIVERGED = (
    "Training diverged and was stopped; the model is as it was after {} updates. Lower "
    'learning_rate, or use optimizer="adam".'
)


@dataclass(eq=False, repr=False)
class BaseRBM(Features, Generation, Scoring, Inspection):
    """The training arguments that all models share. Fitted attributes hold what "auto" chose.

    Parameters
    ----------
    learning_rate : the step size. ``"auto"`` falls as the model grows.
    batch_size, n_iter : rows in an update, and epochs. ``"auto"`` gives about 10,000 updates.
    algorithm : ``"pcd"`` keeps ``n_chains`` persistent chains; ``"cd"`` restarts them at each
        batch; ``"pt"`` tempers each of them over ``n_temperatures`` rungs.
    gibbs_steps : the k of CD-k and PCD-k. ``"auto"`` is 5 where sweeps are cheap, and otherwise 1.
    optimizer, momentum : ``"adam"`` or ``"sgd"``; momentum is Adam's β₁.
    weight_decay : the λ of a penalty λ‖W‖²/2. ``"auto"`` falls as the rows grow.
    schedule : ``"linear"`` holds the rate for half the run and then lowers it to zero; or
        ``"cosine"``, or ``"constant"``.
    sparsity, sparsity_weight : the target ρ and the weight of the KL penalty on mean activity.
    early_stopping, validation_fraction, patience : score ``X_val``, or that share of the rows,
        twenty times in the run; stop after ``patience`` scores with no gain; keep the best model.
    callback : called with the model after each epoch; returning true ends training.
    device, dtype : a torch device, and ``"float32"`` or ``"float64"``.
    random_state, verbose : the seed; whether to show progress on standard error.
    """

    n_components: int = 256
    _: KW_ONLY
    learning_rate: float | str = "auto"
    batch_size: int = 100
    n_iter: int | str = "auto"
    algorithm: str = "pcd"
    gibbs_steps: int | str = "auto"
    n_chains: int = 100
    n_temperatures: int = 10
    optimizer: str = "adam"
    momentum: float = 0.9
    weight_decay: float | str = "auto"
    schedule: str = "linear"
    sparsity: float | str | None = "auto"
    sparsity_weight: float = 1.0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    patience: int = 5
    callback: Callable[[Any], object] | None = None
    device: str | torch.device = "cpu"
    dtype: Any = "float32"
    random_state: Any = None
    verbose: int = 0

    def _design(self, X: Any, sample_weight: Any) -> Design:
        raise NotImplementedError

    def _automatic_sparsity(self, machine: Machine) -> float | None:
        """Equal use of every unit where their count is limited, and otherwise no penalty."""
        (group, *_) = machine.groups
        share = group.units.gate.max_count(group.size) / group.size
        return share if 0 < share < 1 else None

    def _adapt_to(self, machine: Machine, rows: Rows) -> None:
        """Set whatever depends on the rows besides the parameters."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = SECONDS_BETWEEN_SAVES,
        resume: bool = False,
    ) -> Self:
        """Learn from the rows of ``X`` (n_rows, n_columns). NaN means missing; ``y`` is ignored.

        ``X_val`` are validation rows, scored in ``history_`` and used by ``early_stopping``.
        ``checkpoint`` names a model file to write every ``checkpoint_seconds``, at the end, and on
        Ctrl-C or SIGTERM. With ``resume=True`` and that file present, the run goes on from it.
        """
        interval = arguments.number("checkpoint_seconds", checkpoint_seconds, allow_zero=True)
        if resume and checkpoint is None:
            raise ValueError("resume=True needs checkpoint=, the file to resume from.")
        saved = (
            load(checkpoint, device=self.device)
            if resume and Path(checkpoint or "").exists()
            else None
        )
        has_seed = saved is not None and not isinstance(self.random_state, int)
        seed = saved._fitted.learner.settings.seed if saved and has_seed else None
        fitted, rows, validation = self._start(X, sample_weight, X_val, seed, may_hold_out=True)
        if saved is not None:
            _check_same_run(fitted, saved._fitted, checkpoint)
            fitted = saved._fitted
        self._state = fitted
        with ExitStack() as stack:
            trainer = Trainer(
                fitted.learner, fitted.progress, rows, validation, offset=fitted.log_scale
            )
            if checkpoint is not None:
                saver = Checkpoints(lambda: self._save_if_sound(trainer, checkpoint), interval)
                trainer.observers.append(stack.enter_context(saver).poll)
            if self.verbose:
                report = stack.enter_context(progress_bar(type(self).__name__))
                trainer.observers.append(lambda: report(trainer.share_done, trainer.latest))
            trainer.run(self._after_epoch)
            fitted.forget_derived()
            fitted.faults = self._divergence() or health.diagnose(fitted.learner, rows, validation)
        self._warn(fitted.faults, TrainingWarning)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk of any size, at a constant learning rate.

        The first chunk fixes each column's kind, labels and scale, so it should be typical.
        """
        if self.__sklearn_is_fitted__():
            fitted = self._fitted
            rows = self._rows(X, fitted.machine, sample_weight)
            moments = Moments(*rows.moments(), fitted.moments.activity, len(rows))
            old = fitted.learner.settings
            new = self._settings(fitted.machine, fitted.moments.n_rows + len(rows), old.seed)
            fitted.moments.absorb(moments)
            self._adapt_to(fitted.machine, rows)
            adjustable = (
                "learning_rate",
                "batch_size",
                "weight_decay",
                "sparsity",
                "sparsity_weight",
            )
            fitted.learner.settings = replace(old, **{key: getattr(new, key) for key in adjustable})
        else:
            fitted, rows, _ = self._start(X, sample_weight, None, None, may_hold_out=False)
            self._state = fitted
        fitted.progress.batch = 0
        fitted.forget_derived()
        Trainer(fitted.learner, fitted.progress, rows).run_epoch(lambda: 1.0)
        self._warn(self._divergence(), TrainingWarning)
        return self

    def _settings(self, machine: Machine, n_rows: float, seed: int) -> Settings:
        given = self.get_params(deep=False)
        if arguments.is_auto(self.sparsity):
            given["sparsity"] = self._automatic_sparsity(machine)
        return defaults.resolve(given, machine, n_rows, seed)

    def _build(self, encoding: Encoding, hidden: dict[str, Blueprint]) -> Machine:
        visible = {
            "n_bernoulli": encoding.n_bernoulli,
            "n_gaussian": encoding.n_gaussian,
            "category_sizes": list(encoding.category_sizes),
        }
        dtype, device = arguments.torch_dtype(self.dtype), arguments.torch_device(self.device)
        return build({"visible": visible, "hidden": hidden}, dtype, device)

    def _start(
        self, X: Any, sample_weight: Any, X_val: Any, seed: int | None, *, may_hold_out: bool
    ) -> tuple[Fitted, Rows, Rows | None]:
        """A new model at its starting point, with its training and validation rows."""
        seed = arguments.seed_from(self.random_state) if seed is None else seed
        table, encoding, hidden = self._design(X, sample_weight)
        machine = self._build(encoding, hidden)
        place: dict[str, Any] = {"dtype": machine.dtype, "device": machine.device}
        rows, validation = Rows(table, encoding, weights=sample_weight, **place), None
        if X_val is not None:
            held = encoding.align(as_table(self._flat(X_val, machine)), type(self).__name__)
            validation = Rows(held, encoding, **place)
            validation.moments()  # Finds bad cells now rather than after an epoch.
        elif self.early_stopping and may_hold_out:
            rows, validation = self._hold_out(rows, seed)
        settings = self._settings(machine, len(rows), seed)
        activity = settings.sparsity or 0.5
        mean, variance = (moment.to(**place) for moment in rows.moments())
        self._adapt_to(machine, rows)
        initialise(
            machine, (mean, variance), len(rows), activity, RandomStream(~seed, machine.device)
        )
        moments = Moments(mean, variance, mean.new_full((machine.n_hidden,), activity), len(rows))
        return Fitted(encoding, Learner(machine, settings, moments)), rows, validation

    def _hold_out(self, rows: Rows, seed: int) -> tuple[Rows, Rows]:
        share = arguments.number("validation_fraction", self.validation_fraction, below=1)
        if len(rows) < 2:
            raise ValueError("early_stopping needs at least 2 rows to split, or X_val.")
        n_held = min(max(1, round(share * len(rows))), len(rows) - 1)
        order = np.random.default_rng(seed).permutation(len(rows))
        return rows.subset(np.sort(order[n_held:])), rows.subset(np.sort(order[:n_held]))

    def _after_epoch(self) -> object:
        self._fitted.forget_derived()
        return self.callback is not None and self.callback(self)

    def _save_if_sound(self, trainer: Trainer, path: str | os.PathLike[str]) -> None:
        self._fitted.forget_derived()
        if trainer.is_sound():
            self.save(path)

    def _divergence(self) -> list[str]:
        fitted = self._fitted
        return [_DIVERGED.format(fitted.learner.n_updates)] * fitted.progress.has_diverged


def _check_same_run(new: Fitted, saved: Fitted, path: object) -> None:
    ours, theirs = asdict(new.learner.settings), asdict(saved.learner.settings)
    changed = [name for name in ours if ours[name] != theirs[name]]
    if new.machine.blueprint != saved.machine.blueprint or new.machine.dtype != saved.machine.dtype:
        changed.insert(0, "model")
    elif not (
        new.moments.n_rows == saved.moments.n_rows
        and np.allclose(new.encoding.shift, saved.encoding.shift)
        and torch.allclose(new.moments.mean, saved.moments.mean, atol=1e-6)
    ):
        changed.insert(0, "data")
    if changed:
        raise ValueError(
            f"Cannot resume from {path}: that run differs in {', '.join(changed)}. Give the same "
            "data and arguments, or start again without resume."
        )
