"""From arguments and data to a model that is ready for its next update."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import Table, as_table
from rbmkit.estimators import arguments, defaults
from rbmkit.estimators.fitted import Fitted, Model
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.build import Blueprint, build, initialise
from rbmkit.machine.machine import Machine
from rbmkit.sampling.path import Moments
from rbmkit.training.learner import Learner
from rbmkit.training.settings import Settings
from rbmkit.training.trainer import Progress

# The data as a table, its encoding, and the blueprint of each hidden group.
Design = tuple[Table, Encoding, dict[str, Blueprint]]

# The settings that no stored state depends on, and that may so change between chunks.
_ADJUSTABLE = ("learning_rate", "batch_size", "weight_decay", "sparsity", "sparsity_weight")


class Preparation(Model):
    sparsity: Any
    early_stopping: bool
    validation_fraction: float

    def _design(self, X: Any, sample_weight: Any) -> Design:
        raise NotImplementedError

    def _automatic_sparsity(self, machine: Machine, n_updates: int) -> float | None:
        """Equal use of every unit where their count is limited, and otherwise no penalty."""
        (group, *_) = machine.groups
        share = group.units.gate.max_count(group.size) / group.size
        return share if 0 < share < 1 else None

    def _adapt_to(self, machine: Machine, rows: Rows) -> None:
        """Set whatever depends on the rows besides the parameters."""

    def _settings(
        self, machine: Machine, n_rows: float, seed: int, *, is_chunk: bool, n_done: int = 0
    ) -> Settings:
        given, is_auto = self.get_params(deep=False), arguments.is_auto(self.sparsity)
        if is_auto:
            given["sparsity"] = None
        settings = defaults.resolve(given, machine, n_rows, seed)
        n_updates = settings.n_iter * math.ceil(n_rows / settings.batch_size)
        if is_chunk:  # n_iter plans nothing here, so the run is as long as it has been.
            settings, n_updates = replace(settings, phi_pace=1.0, n_restarts=0), n_done
        if is_auto:
            return replace(settings, sparsity=self._automatic_sparsity(machine, n_updates))
        return settings

    def _build(self, encoding: Encoding, hidden: dict[str, Blueprint]) -> Machine:
        visible = {
            "n_bernoulli": encoding.n_bernoulli,
            "n_gaussian": encoding.n_gaussian,
            "category_sizes": list(encoding.category_sizes),
        }
        dtype, device = arguments.torch_dtype(self.dtype), arguments.torch_device(self.device)
        return build({"visible": visible, "hidden": hidden}, dtype, device)

    def _start(
        self, X: Any, sample_weight: Any, X_val: Any, seed: int | None, *, is_chunk: bool
    ) -> tuple[Fitted, Rows, Rows | None]:
        """A new model at its starting point, with its training and validation rows."""
        seed = arguments.seed_from(self.random_state) if seed is None else seed
        table, encoding, hidden = self._design(X, sample_weight)
        machine = self._build(encoding, hidden)
        place: dict[str, Any] = {"dtype": machine.dtype, "device": machine.device}
        rows, validation = Rows(table, encoding, weights=sample_weight, **place), None
        mean_weight = rows.mean_weight
        if X_val is not None:
            validation = self._validation_rows(X_val, encoding, machine)
        elif arguments.flag("early_stopping", self.early_stopping) and not is_chunk:
            rows, validation = self._hold_out(rows, seed)
        settings = self._settings(machine, len(rows), seed, is_chunk=is_chunk)
        activity = settings.initial_activity(machine.n_hidden)
        mean, variance = (moment.to(**place) for moment in rows.moments())
        self._adapt_to(machine, rows)
        initialise(
            machine, (mean, variance), len(rows), activity, RandomStream(~seed, machine.device)
        )
        moments = Moments(mean, variance, mean.new_full((machine.n_hidden,), activity), len(rows))
        learner = Learner(machine, settings, moments)
        return Fitted(encoding, learner, mean_weight=mean_weight), rows, validation

    def _validation_rows(self, X_val: Any, encoding: Encoding, machine: Machine) -> Rows:
        try:
            table = encoding.align(as_table(self._flat(X_val, machine)), type(self).__name__)
            rows = Rows(table, encoding, dtype=machine.dtype, device=machine.device)
            rows.moments()  # Finds bad cells now rather than after an epoch.
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In X_val: {error}") from None
        return rows

    def _hold_out(self, rows: Rows, seed: int) -> tuple[Rows, Rows]:
        share = arguments.number("validation_fraction", self.validation_fraction, below=1)
        order = np.random.default_rng(seed).permutation(len(rows))
        if rows.weights is not None:  # Either side needs rows that count.
            order = order[(rows.weights > 0).cpu().numpy()[order]]
        if len(order) < 2:
            raise ValueError(
                "early_stopping cannot split 1 sample: give X_val, or more rows of positive weight."
            )
        n_held = min(max(1, round(share * len(order))), len(order) - 1)
        return rows.subset(np.sort(order[n_held:])), rows.subset(np.sort(order[:n_held]))

    def _take_in(self, X: Any, sample_weight: Any) -> Rows:
        """Make the fitted model ready for one more chunk. Bad input leaves it as it was."""
        fitted = self._fitted
        learner, seen = fitted.learner, fitted.moments
        rows = self._rows(X, fitted.machine, sample_weight)
        mean, variance = rows.moments()
        n_rows = seen.n_rows + len(rows)
        new = self._settings(
            fitted.machine, n_rows, learner.settings.seed, is_chunk=True, n_done=learner.n_updates
        )
        self._adapt_to(fitted.machine, rows)
        learner.settings = replace(
            learner.settings, n_restarts=0, **{k: getattr(new, k) for k in _ADJUSTABLE}
        )
        # Weights count against those of every row so far, not only against their own chunk's.
        fitted.mean_weight += (rows.mean_weight - fitted.mean_weight) * (len(rows) / n_rows)
        importance = rows.mean_weight / fitted.mean_weight
        rows.scale_weights(importance)
        seen.n_rows = n_rows - importance * len(rows)
        seen.absorb(Moments(mean, variance, seen.activity, importance * len(rows)))
        seen.n_rows = n_rows
        fitted.progress = Progress(fitted.progress.epoch, history=fitted.progress.history)
        fitted.signature = None
        return rows
