"""The one training loop: epochs, the rate schedule, divergence and early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rbmkit.data.rows import Rows
from rbmkit.training import monitor
from rbmkit.training.learner import Learner
from rbmkit.training.settings import rate_factor

_UPDATES_A_CHECK = 250
_DIVERGED = 1e6  # Inputs are standardised, so no sound parameter comes near this.
_VALIDATIONS_A_RUN = 20


@dataclass
class Progress:
    """Where a run stands. With the learner's state, it is all that resuming needs."""

    epoch: int = 0
    batch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    has_diverged: bool = False
    best: dict[str, Any] | None = None  # The learner's state at the best validation score.
    best_score: float | None = None
    n_without_gain: int = 0
    cooling: list[float] | None = None  # After an early stop: first epoch, last, and rate factor.


def _cloned(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _cloned(value) for key, value in tree.items()}
    return tree.clone() if isinstance(tree, Tensor) else tree


class Trainer:
    """Runs a learner over rows.

    Each of ``observers`` is called after every update, when the state is whole and may be saved.
    ``offset`` gives what to take from each row's log-density to put it in the user's units.
    """

    def __init__(
        self,
        learner: Learner,
        progress: Progress,
        rows: Rows,
        validation: Rows | None = None,
        *,
        offset: monitor.Offset | None = None,
    ) -> None:
        self.learner, self.progress, self.settings = learner, progress, learner.settings
        self.rows, self.validation = rows, validation
        self.offset = offset
        self.observers: list[Callable[[], None]] = []
        self.n_batches = math.ceil(len(rows) / self.settings.batch_size)
        self._last_good = _cloned(learner.state())

    @property
    def n_epochs(self) -> int:
        cooling = self.progress.cooling
        return self.settings.n_iter if cooling is None else int(cooling[1])

    @property
    def _epochs_done(self) -> float:
        return self.progress.epoch + self.progress.batch / self.n_batches

    @property
    def share_done(self) -> float:
        return self._epochs_done / self.n_epochs

    @property
    def latest(self) -> dict[str, float]:
        return self.progress.history[-1] if self.progress.history else {}

    def _notify(self) -> None:
        for observer in self.observers:
            observer()

    def _rate_factor(self) -> float:
        now = self._epochs_done
        if self.progress.cooling is None:
            return rate_factor(self.settings.schedule, now / self.settings.n_iter)
        first, last, factor = self.progress.cooling
        return factor * (last - now) / (last - first)

    def run(self, should_stop: Callable[[], object]) -> None:
        """Train from wherever ``progress`` stands, asking ``should_stop`` after each epoch."""
        progress = self.progress
        while progress.epoch < self.n_epochs and self.run_epoch(self._rate_factor):
            if self.validation is not None:
                self._validate(self.validation)
            self._notify()
            if should_stop():
                break
        if progress.best is not None and progress.epoch >= self.n_epochs:
            self.learner.restore(progress.best)
            progress.best = None

    def run_epoch(self, factor: Callable[[], float]) -> bool:
        """Pass over the rows once. False means that it diverged and went back to a good state."""
        learner, progress, rows = self.learner, self.progress, self.rows
        order, has_missing = rows.order(self.settings.seed + progress.epoch), rows.has_missing
        # Batches differ by at most one row, so that no short last batch weighs its rows more.
        batches = order.tensor_split(self.n_batches)
        rate = 0.0
        while progress.batch < self.n_batches:
            indices = batches[progress.batch]
            batch = rows.take(indices)
            if has_missing:
                batch = learner.complete(batch, learner.stream)
            rate = self.settings.learning_rate * factor()
            learner.update(batch, rate, None if rows.weights is None else rows.weights[indices])
            progress.batch += 1
            if learner.n_updates % _UPDATES_A_CHECK == 0 and not self._keep_if_sound():
                return False
            if progress.batch < self.n_batches:
                self._notify()
        if not self._keep_if_sound():
            return False
        progress.epoch, progress.batch = progress.epoch + 1, 0
        entry = {"epoch": progress.epoch, "updates": learner.n_updates, "learning_rate": rate}
        progress.history.append(entry | monitor.quick_measures(learner, rows))
        return True

    def is_sound(self) -> bool:
        tensors = [*self.learner.machine.parameters().values(), self.learner.phase.chains]
        return bool(torch.stack([tensor.abs().max() for tensor in tensors]).max() < _DIVERGED)

    def _keep_if_sound(self) -> bool:
        """Note the present state as good, or else go back to the last good one."""
        self.progress.has_diverged = not self.is_sound()
        if self.progress.has_diverged:
            self.learner.restore(self._last_good)
            self.progress.batch = 0
        else:
            self._last_good = _cloned(self.learner.state())
        return not self.progress.has_diverged

    def _validate(self, validation: Rows) -> None:
        progress, settings = self.progress, self.settings
        stride = max(1, settings.n_iter // _VALIDATIONS_A_RUN)
        if progress.epoch % stride and progress.epoch < self.n_epochs:
            return
        progress.history[-1] |= monitor.likelihoods(
            self.learner, self.rows, validation, self.offset
        )
        if not settings.early_stopping:
            return
        score = progress.history[-1]["validation_log_likelihood"]
        progress.n_without_gain += 1
        if progress.best_score is None or score > progress.best_score:
            progress.best, progress.best_score = self._last_good, score
            progress.n_without_gain = 0
        if progress.n_without_gain >= settings.patience and progress.cooling is None:
            # At full rate the best state is still noisy: settle it with a short fall to zero.
            assert progress.best is not None
            self.learner.restore(progress.best)
            last = min(progress.epoch + stride, settings.n_iter)
            progress.cooling = [progress.epoch, last, self._rate_factor()]
