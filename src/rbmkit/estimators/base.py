"""The arguments that every RBM shares, and fitting."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import torch

from rbmkit.data.rows import Rows
from rbmkit.estimators import arguments, runs
from rbmkit.estimators.checkpoints import SECONDS_BETWEEN_SAVES, Checkpoints, check_writable
from rbmkit.estimators.features import Features
from rbmkit.estimators.fitted import Fitted
from rbmkit.estimators.generation import Generation
from rbmkit.estimators.inspection import Inspection
from rbmkit.estimators.persistence import to_state
from rbmkit.estimators.preparation import Design as Design
from rbmkit.estimators.preparation import Preparation
from rbmkit.estimators.progress import progress_bar
from rbmkit.estimators.scoring import Scoring
from rbmkit.exceptions import TrainingWarning
from rbmkit.training import health
from rbmkit.training.team import Team
from rbmkit.training.trainer import Trainer

File = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class BaseRBM(Features, Generation, Scoring, Inspection, Preparation):
    """The training arguments that all models share. Fitted attributes hold what "auto" chose.

    Parameters
    ----------
    learning_rate : the step size. ``"auto"`` falls as the model grows, and
        starts again lower if the chains freeze.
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

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        *,
        checkpoint: File | None = None,
        checkpoint_seconds: float = SECONDS_BETWEEN_SAVES,
        resume: bool = False,
        distributed: bool = False,
    ) -> Self:
        """Learn from the rows of ``X`` (n_rows, n_columns). NaN means missing; ``y`` is ignored.

        ``X_val`` are validation rows, scored in ``history_`` and used by ``early_stopping``.
        ``checkpoint`` names a model file to write every ``checkpoint_seconds``, at the end, and on
        Ctrl-C or SIGTERM. With ``resume=True`` and that file present, the run goes on from it.
        With ``distributed=True``, every rank of the ``torch.distributed`` group makes this same
        call, and they share out each batch and the chains.
        """
        interval = arguments.number("checkpoint_seconds", checkpoint_seconds, allow_zero=True)
        if arguments.flag("resume", resume) and checkpoint is None:
            raise ValueError("resume=True needs checkpoint=, the file to resume from.")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")
        team = Team()
        if arguments.flag("distributed", distributed):
            team = Team.joined(arguments.torch_device(self.device))
        if checkpoint is not None:
            to_state(self)  # Refuses a class or an argument that a model file cannot hold.
            team.on_leader(lambda: check_writable(checkpoint))
        fitted, rows, validation = self._begin_run(
            X, sample_weight, X_val, checkpoint if resume else None, team
        )
        trainer = Trainer(
            fitted.learner, fitted.progress, rows, validation, offset=fitted.log_scale, team=team
        )
        self._state = fitted
        self._train(trainer, checkpoint, interval)
        self._warn(fitted.faults * team.is_leader, TrainingWarning)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk of any size, at a constant learning rate.

        The first chunk fixes each column's kind, labels and scale, so it should be typical. Between
        chunks, only the rate, the batch size and the penalties can change.
        """
        if self.__sklearn_is_fitted__():
            rows = self._take_in(X, sample_weight)
        else:
            self._state, rows, _ = self._start(X, sample_weight, None, None, is_chunk=True)
        fitted = self._fitted
        fitted.forget_derived()
        is_sound = Trainer(fitted.learner, fitted.progress, rows).run_epoch(lambda: 1.0)
        fitted.faults = [] if is_sound else [health.divergence(fitted.learner)]
        self._warn(fitted.faults, TrainingWarning)
        return self

    def _begin_run(
        self, X: Any, sample_weight: Any, X_val: Any, resume_from: File | None, team: Team
    ) -> tuple[Fitted, Rows, Rows | None]:
        """The state that every rank starts from, new or saved, with its rows."""
        saved = team.on_leader(lambda: runs.read_checkpoint(resume_from, type(self)))
        seed = team.on_leader(lambda: arguments.seed_from(self.random_state))
        if saved is not None and not isinstance(self.random_state, Integral):
            seed = saved["signature"]["seed"]
        fitted, rows, validation = self._start(X, sample_weight, X_val, seed, is_chunk=False)
        fitted.signature = runs.signature(fitted, rows, validation)
        runs.check_agreement(fitted.signature, team)
        if saved is not None:
            runs.check_resumable(fitted.signature, saved["signature"], resume_from)
        elif team.size > 1:
            saved = team.on_leader(fitted.detached)
        if saved is not None:
            fitted = Fitted.from_detached(saved, fitted.machine.device)
        return fitted, rows, validation

    def _train(self, trainer: Trainer, checkpoint: File | None, interval: float) -> None:
        fitted = self._fitted

        def after_epoch() -> object:
            try:
                return self.callback is not None and self.callback(self)
            finally:  # The callback may have scored the model, which is about to change.
                fitted.forget_derived()

        fitted.faults = []
        fitted.forget_derived()
        with ExitStack() as stack:
            if checkpoint is not None:
                saver = Checkpoints(self, trainer, checkpoint, interval)
                trainer.observers.append(stack.enter_context(saver).poll)
            if self.verbose and trainer.team.is_leader:
                report = stack.enter_context(progress_bar(type(self).__name__))
                trainer.observers.append(lambda: report(trainer.share_done, trainer.latest))
            try:
                trainer.run(after_epoch)
            finally:
                fitted.forget_derived()
            if fitted.progress.has_diverged:
                fitted.faults = [health.divergence(fitted.learner)]
            else:
                fitted.faults = health.diagnose(fitted.learner, trainer.rows, trainer.validation)
