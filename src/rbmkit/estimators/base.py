"""The scikit-learn face that every model shares. It checks arguments and hands the work on."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from torch import Tensor

from rbmkit.data.rows import Rows
from rbmkit.data.table import as_table
from rbmkit.data.weights import normalised_weights
from rbmkit.estimators import (
    attributes,
    conditionals,
    features,
    fitting,
    gaps,
    samples,
    scores,
    sequences,
)
from rbmkit.estimators.arguments import dtype_name, flag, number, seed_from, torch_device, whole
from rbmkit.estimators.checkpoints import SECONDS_BETWEEN_SAVES, check_writable
from rbmkit.estimators.defaults import Defaults
from rbmkit.estimators.fitted import DRAWING_SWEEPS, Array, Fitted, map_rows
from rbmkit.estimators.fitting import Design, File
from rbmkit.estimators.persistence import Savable, to_state
from rbmkit.estimators.plain_torch import plain_torch
from rbmkit.exceptions import LikelihoodWarning, MixingWarning, TrainingWarning
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.partition import LogPartition
from rbmkit.machine.machine import Machine
from rbmkit.training.process_group import ProcessGroup


def _setting(name: str) -> Any:
    def value(self: "BaseRBM") -> Any:
        return getattr(self._fitted.learner.settings, name)

    return property(value, doc=f'The ``{name}`` in use, with "auto" resolved.')


def _parameter(name: str, doc: str) -> Any:
    def read(self: "BaseRBM") -> Array:
        return attributes.read_only(attributes.READERS[name](self._fitted))

    @plain_torch()
    def assign(self: "BaseRBM", value: Any) -> None:
        attributes.assign(self._fitted, **{name: value})

    return property(read, assign, doc=f"{doc}\n\nIt can be assigned, but not edited in place.")


@dataclass(eq=False, repr=False)
class BaseRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Savable, BaseEstimator):  # type: ignore[misc]
    """The training arguments that all models share. Fitted attributes hold what "auto" chose.

    Parameters
    ----------
    learning_rate : the step size. ``"auto"`` falls as the model grows.
    batch_size, n_iter : rows in an update, and epochs. ``"auto"`` gives about 10,000 updates, in at
        most 500 epochs; a large model under ``"ptt"`` gets half as many updates.
    algorithm : ``"pcd"`` keeps ``n_chains`` persistent chains; ``"cd"`` restarts them at each
        batch; ``"pt"`` tempers each of them over ``n_temperatures`` rungs; ``"ptt"`` trades them
        with samples of frozen checkpoints, whose ladder then serves ``sample`` and ``score``.
        ``"auto"`` is ``"pcd"``, but a dense RBM starts again as ``"ptt"`` if its chains do not mix.
    gibbs_steps : the k of CD-k and PCD-k. ``"auto"`` is 5 for persistent chains where sweeps are
        cheap, and otherwise 1, or 2 under ``"ptt"``.
    optimizer, momentum : ``"adam"`` or ``"sgd"``; momentum is Adam's β₁, and its ``"auto"`` is
        0.9, or 0 under ``"ptt"``.
    weight_decay : the λ of a penalty λ‖W‖²/2. ``"auto"`` falls as the rows grow.
    l1, l1_squared : the λ of the penalties λ Σ abs(W_ji), and λ/(2D) Σ_i (Σ_j abs(W_ji))² for D
        visible units. Both make weights sparse. The first is phased in, since it would hold the
        first weights at zero. The second spares weak units, so that none dies.
    schedule : ``"linear"`` holds the rate for half the run and then lowers it to zero; or
        ``"cosine"``, or ``"constant"``.
    sparsity, sparsity_weight : the target ρ and the weight of the KL penalty on mean activity.
    early_stopping, validation_fraction, patience : score ``X_val``, or that share of the rows,
        twenty times in the run; stop after ``patience`` scores with no gain; keep the best model.
    callback : called with the model after each epoch; returning true ends training.
    device, dtype : a torch device or ``"auto"``, and ``"float32"`` or ``"float64"``.
    random_state, verbose : the seed; whether to show progress on standard error.
    """

    _defaults: ClassVar[type[Defaults]] = Defaults

    n_components: int = 256
    _: KW_ONLY
    learning_rate: float | str = "auto"
    batch_size: int = 100
    n_iter: int | str = "auto"
    algorithm: str = "auto"
    gibbs_steps: int | str = "auto"
    n_chains: int = 100
    n_temperatures: int = 10
    optimizer: str = "adam"
    momentum: float | str = "auto"
    weight_decay: float | str = "auto"
    l1: float = 0.0
    l1_squared: float = 0.0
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

    # Fitting.

    @plain_torch()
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
        """Learn from the rows of ``X``.

        Parameters
        ----------
        X : an array, data frame or sparse matrix (n_rows, n_columns). NaN means missing.
        y : ignored.
        sample_weight : a weight for each row.
        X_val : validation rows, scored in ``history_`` and used by ``early_stopping``.
        checkpoint, checkpoint_seconds : a model file to write at that interval, at the end, and
            on Ctrl-C or SIGTERM.
        resume : whether the run goes on from ``checkpoint``, if that file is there.
        distributed : whether every rank of the ``torch.distributed`` group makes this same call.
            They then share out each batch and the chains.

        Returns
        -------
        The model itself. A ``TrainingWarning`` names each fault that it shows.

        Examples
        --------
        >>> model = RBM(64).fit(X, checkpoint="run.rbm", resume=True)
        """
        interval = number("checkpoint_seconds", checkpoint_seconds, allow_zero=True)
        if flag("resume", resume) and checkpoint is None:
            raise ValueError("resume=True needs checkpoint=, the file to resume from.")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}.")
        group = ProcessGroup()
        if flag("distributed", distributed):
            group = ProcessGroup.joined(torch_device(self.device))
        if checkpoint is not None:
            to_state(self)  # Refuses a class or an argument that a model file cannot hold.
            group.on_leader(lambda: check_writable(checkpoint))
        run = fitting.begin_run(
            self, X, sample_weight, X_val, checkpoint if resume else None, group
        )
        self._state = run.fitted
        fitting.train(self, run, group, checkpoint, interval)
        self._warn(run.fitted.faults * group.is_leader, TrainingWarning)
        return self

    @plain_torch()
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk of any size, at a constant learning rate.

        The first chunk fixes each column's kind, labels and scale, so it should be typical. Between
        chunks, only the rate, the batch size and the penalties can change.

        Parameters
        ----------
        X, y, sample_weight : as for ``fit``.

        Returns
        -------
        The model itself.

        Examples
        --------
        >>> for chunk in pandas.read_csv("rows.csv", chunksize=10_000):
        ...     model.partial_fit(chunk)
        """
        if self.__sklearn_is_fitted__():
            rows = self._rows(X, self._fitted.machine, sample_weight)
            fitting.take_in(self, self._fitted, rows)
            self._fitted.encoding.widen(rows.table)
        else:
            seed, design = seed_from(self.random_state), self._design(X, sample_weight)
            self._state, rows, _ = fitting.start(
                self, design, sample_weight, None, seed, is_chunk=True
            )
        fitting.train_on_chunk(self._fitted, rows)
        self._warn(self._fitted.faults, TrainingWarning)
        return self

    # Features.

    @plain_torch()
    def transform(self, X: Any) -> Array:
        """The mean of each hidden unit given each row, E[h | v].

        Parameters
        ----------
        X : rows like the training data. One with gaps gets an estimate that depends on it alone.

        Returns
        -------
        An array (n_rows, n_components).

        Examples
        --------
        >>> LogisticRegression().fit(model.transform(X), y)
        """
        fitted, readout = self._fitted, self._readout()
        return self._map(X, fitted.machine, lambda v: readout.of_rows(fitted, v))

    @plain_torch()
    def transform_tensor(self, X: Any) -> Tensor:
        """What ``transform`` gives, as a tensor that stays on the model's device.

        Parameters
        ----------
        X : rows like the training data, or a tensor of them.

        Returns
        -------
        A tensor (n_rows, n_components), with no gradient.

        Examples
        --------
        >>> logits = head(model.transform_tensor(X))
        """
        fitted, readout = self._fitted, self._readout()
        blocks = self._rows(X, fitted.machine).chunks(fitted.machine.rows_per_block)
        return torch.cat([readout.of_rows(fitted, v) for v in blocks])

    @plain_torch()
    def inverse_transform(self, X: Any) -> Any:
        """The mean of the visible units given features.

        Parameters
        ----------
        X : features (n_rows, n_components), as ``transform`` gives them.

        Returns
        -------
        Rows like the training data.

        Examples
        --------
        >>> denoised = model.inverse_transform(model.transform(X))
        """
        fitted, table = self._fitted, as_table(X)
        if table.n_columns != self._n_features_out:
            raise ValueError(
                f"X has {table.n_columns} columns, but inverse_transform takes the "
                f"{self._n_features_out} that transform gives."
            )
        return self._decode(
            features.visible_means(fitted, table, self._hidden_from), snap=False, like=X
        )

    def topics(self, n_top: int = 10) -> list[list[str]]:
        """The visible units of largest weight, for each hidden unit.

        Real columns are compared after standardising, so their units do not matter.

        Parameters
        ----------
        n_top : how many to list.

        Returns
        -------
        A list of names for each hidden unit, strongest first.

        Examples
        --------
        >>> print(*model.topics(5)[0])
        """
        return attributes.topics(self._fitted, whole("n_top", n_top))

    # Draws.

    @plain_torch()
    def sample(
        self,
        n_samples: int,
        *,
        method: str = "auto",
        n_steps: int | str = "auto",
        start: Any = None,
        mean: bool = False,
        beta: float = 1.0,
        hidden: Any = None,
        given: Any = None,
        gaps: bool = False,
        random_state: Any = None,
    ) -> Any:
        """Draw new rows from the model.

        Parameters
        ----------
        n_samples : how many.
        method : ``"gibbs"``; ``"tempering"``, which crosses between modes by temperature; or
            ``"trajectory"``, which climbs the ladder left by ``algorithm="ptt"``. ``"auto"`` goes
            on from the rows that climbed it in training, if there are any, and otherwise tempers a
            small model whose plain chains do not mix.
        n_steps : the sweeps of burn-in or of the climb, which ``"auto"`` measures. Either way, a
            ``MixingWarning`` says if they were not enough.
        start : rows at which the chains begin. By default they begin where training left them.
        mean : whether to give each sample's E[v | h], which makes smoother pictures.
        beta : the β of p(v, h) ∝ exp(-βE(v, h)). Above 1, samples keep closer to the modes.
        hidden : hidden units to hold fixed: a dict from a unit's number to its value, or a value
            for every unit with NaN for those that stay free. Slabs always stay free.
        given : a dict from column to the value that every sample has there.
        gaps : whether samples lack cells as the training rows did. Each takes the pattern of one
            of those rows, whatever its own values.
        random_state : the seed. With none, each call draws anew.

        Returns
        -------
        Rows like the training data, with its units, labels and column names.

        Examples
        --------
        >>> rows = model.sample(100)
        >>> with_feature_3 = model.sample(100, hidden={3: 1})
        >>> northern = model.sample(100, given={"site": "north"})
        """
        fitted, mean = self._fitted, flag("mean", mean)
        held = None if given is None else conditionals.Given(fitted.encoding, given)
        machine = samples.sampled_machine(fitted.machine, beta, hidden)
        if held is not None:
            machine, n_samples = held.machine(machine), held.n_draws(n_samples)
        rows = None if start is None else self._rows(start, fitted.machine)
        rng = self._rng(random_state)
        v, doubts = samples.sample(
            fitted,
            machine,
            n_samples,
            rng,
            method=method,
            n_steps=n_steps,
            start=rows,
            mean=mean,
            beta=beta,
        )
        self._warn(doubts, MixingWarning)
        return self._shaped(
            conditionals.as_rows(fitted, v, rng, held, mean=mean, gaps=flag("gaps", gaps))
        )

    @plain_torch()
    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Any = None) -> Any:
        """Move each row by Gibbs sweeps. Missing entries are drawn first.

        Parameters
        ----------
        X : rows like the training data, or one row as a vector.
        n_steps : the number of sweeps.
        random_state : the seed.

        Returns
        -------
        The moved rows, in the shape of ``X``.

        Examples
        --------
        >>> nearby = model.gibbs(X[:10], n_steps=5)
        """
        fitted, rng, n_steps = self._fitted, self._rng(random_state), whole("n_steps", n_steps)
        if getattr(X, "shape", None) == (self.n_features_in_,):
            row = X.to_frame().T if hasattr(X, "to_frame") else X[None]
            moved = self.gibbs(row, n_steps, random_state=random_state)
            return getattr(moved, "iloc", moved)[0]
        units = self._map(X, fitted.machine, lambda v: samples.moved(fitted, v, rng, n_steps))
        return self._decode(units, snap=True, like=X, uniforms=gaps.uniforms_of(rng))

    @plain_torch()
    def sample_hidden(self, X: Any, *, random_state: Any = None) -> Array:
        """One draw of the hidden units h given each row.

        Parameters
        ----------
        X : rows like the training data.
        random_state : the seed.

        Returns
        -------
        An array (n_rows, n_components). Binary units and spikes are 0 or 1.

        Examples
        --------
        >>> codes = model.sample_hidden(X, random_state=0)
        """
        fitted, rng = self._fitted, self._rng(random_state)
        return self._map(X, fitted.machine, lambda v: samples.hidden_draw(fitted, v, rng))

    @plain_torch()
    def impute(
        self,
        X: Any,
        *,
        mean: bool = False,
        n_draws: int | None = None,
        n_steps: int = DRAWING_SWEEPS,
        random_state: Any = None,
    ) -> Any:
        """Fill the missing cells, and leave every other cell untouched.

        Binary and categorical cells get their most probable value given the rest of the row. Real
        ones get their conditional mean, made a value that the column could hold. These estimates
        depend on each row alone.

        Parameters
        ----------
        X : rows like the training data, with NaN for a gap.
        mean : whether numbers are left as means, so that a 0/1 cell holds a probability.
        n_draws : if given, each gap is drawn from its conditional distribution, in so many copies.
        n_steps : the sweeps that an estimate averages, or that come before a draw.
        random_state : the seed.

        Returns
        -------
        A filled copy of ``X``, or a list of ``n_draws`` of them.

        Examples
        --------
        >>> filled = model.impute(table)
        >>> copies = model.impute(table, n_draws=20)
        """
        flat, n_steps = self._flat(X, self._fitted.machine), whole("n_steps", n_steps)
        if flag("mean", mean) and n_draws is not None:
            raise ValueError("Ask for either mean=True or n_draws, not both.")
        if n_draws is None:
            seed = seed_from(random_state or 0)
            return self._shaped(self._with_estimates(flat, n_steps, seed, snap=not mean))
        copies = self._with_draws(flat, n_steps, self._rng(random_state), whole("n_draws", n_draws))
        return [self._shaped(copy) for copy in copies]

    @plain_torch()
    def conditional(self, X: Any, column: Any) -> Any:
        """The probabilities of one column's values, given the rest of each row.

        They are exact where few other cells are missing, unless the column is Gaussian or in a
        tight relation.

        Parameters
        ----------
        X : rows like the training data, or one row as a dict. Columns that it lacks are gaps, and
            its own values of ``column`` are ignored.
        column : a name, or a number.

        Returns
        -------
        A data frame with a row for each row of ``X``, and a column for each label or value, or for
        each ``pandas.Interval`` of values if there are many.

        Examples
        --------
        >>> p = model.conditional({"film_25": 4, "film_42": 2}, "film_11")
        >>> expected_stars = p @ p.columns
        """
        flat = self._flat(X, self._fitted.machine)
        return conditionals.probabilities(
            self._fitted, flat, column, type(self).__name__, self.verbose
        )

    # Scores.

    @plain_torch()
    def free_energy(self, X: Any) -> Array:
        """F(x), such that log p(x) = -F(x) - log Z. It compares rows with no need of log Z.

        Parameters
        ----------
        X : rows like the training data. Missing entries are summed out.

        Returns
        -------
        An array (n_rows,), in nats.

        Examples
        --------
        >>> most_typical = model.free_energy(X).argmin()
        """
        rows = self._rows(X, self._fitted.precise)
        return scores.free_energies(self._fitted, rows, verbose=self.verbose)[0]

    @plain_torch()
    def log_partition(
        self,
        *,
        method: str = "auto",
        n_chains: int = 100,
        n_steps: int | str = "auto",
        random_state: Any = 0,
    ) -> LogPartition:
        """log Z. Scores use the result, ``save`` stores it, and a bare call gives it again.

        Parameters
        ----------
        method : ``"exact"`` enumerates, and ``"ais"`` anneals in both directions.
            ``"trajectory"`` does so over the ladder left by ``algorithm="ptt"``, with 20 rows a
            chain. ``"auto"`` enumerates where that takes seconds, and otherwise prefers the ladder.
        n_chains, n_steps : the chains and the temperatures of the annealing.
        random_state : the seed.

        Returns
        -------
        An object with ``.value``, ``.stderr``, ``.forward``, ``.reverse`` and ``.method``. A
        ``LikelihoodWarning`` gives any reason to doubt it.

        Examples
        --------
        >>> model.log_partition(n_steps=50_000).stderr
        """
        found = scores.log_partition(self._fitted, method, n_chains, n_steps, random_state)
        self._warn(found.doubts(), LikelihoodWarning)
        return found

    @plain_torch()
    def score_samples(self, X: Any, *, gaps: str = "marginal") -> Array:
        """log p(x) for each row.

        Parameters
        ----------
        X : rows like the training data. A label that training never showed is improbable.
        gaps : ``"marginal"`` scores a row's observed cells, so the fewer it has the higher it
            scores. ``"expected"`` averages log p(x) over draws of its gaps, which favours no row
            for them: use it to rank anomalies.

        Returns
        -------
        An array (n_rows,), in nats.

        Examples
        --------
        >>> strangest = model.score_samples(X, gaps="expected").argsort()[:10]
        """
        rows = self._rows(X, self._fitted.precise)
        energies, doubts = scores.free_energies(self._fitted, rows, gaps, self.verbose)
        self._warn(doubts, LikelihoodWarning)
        return np.subtract(-self.log_partition().value, energies, out=energies)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of ``score_samples``.

        Parameters
        ----------
        X, y, sample_weight : as for ``fit``.

        Returns
        -------
        The log-likelihood of a row, in nats. Higher is better.

        Examples
        --------
        >>> model.fit(X_train).score(X_test)
        """
        found = self.score_samples(X)
        return float(np.average(found, weights=normalised_weights(sample_weight, len(found))))

    @plain_torch()
    def pseudo_likelihood(self, X: Any) -> Array:
        """Σ_j log p(x_j | the other columns) for each row, exactly. It needs no log Z.

        Parameters
        ----------
        X : complete rows of binary, categorical and binned columns.

        Returns
        -------
        An array (n_rows,), in nats.

        Examples
        --------
        >>> model.pseudo_likelihood(X_test).mean()
        """
        return scores.pseudo_likelihoods(self._fitted, self._rows(X, self._fitted.precise))

    @plain_torch()
    def couplings(self, X: Any, *, sample_weight: Any = None) -> Array:
        """The effective pair couplings J = W E[Cov(h | v)] W', averaged over the rows of ``X``.

        Near those rows, log p(v) has the term J_ab v_a v_b for units of two different columns.

        Parameters
        ----------
        X : rows like the training data. Up to 5,000 are used.
        sample_weight : each row's weight in the average, as in ``fit``.

        Returns
        -------
        A symmetric array with a row and a column for each of ``visible_names_``. It sums to zero
        over a column's categories, and is zero within a column.

        Examples
        --------
        >>> pandas.DataFrame(model.couplings(X), model.visible_names_, model.visible_names_)
        """
        return sequences.couplings(self._fitted, self._rows(X, self._fitted.machine, sample_weight))

    @plain_torch()
    def contacts(self, X: Any, *, sample_weight: Any = None) -> Array:
        """How strongly each pair of columns is coupled: in a protein, how likely it is to touch.

        A score is the Frobenius norm of the pair's ``couplings``, for standardised columns and
        without the gap letter, less the average-product correction.

        Parameters
        ----------
        X, sample_weight : as for ``couplings``.

        Returns
        -------
        A symmetric array (n_columns, n_columns), with zeros on its diagonal.

        Examples
        --------
        >>> scores = model.contacts(alignment, sample_weight=sequence_weights(alignment))
        """
        return sequences.contacts(self._fitted, self._rows(X, self._fitted.machine, sample_weight))

    @plain_torch()
    def mutation_effects(self, sequence: Any) -> Any:
        """log p(mutant) - log p(sequence) for every change of one site. It needs no log Z.

        Parameters
        ----------
        sequence : a string with a letter for each site, or one row of data.

        Returns
        -------
        A data frame of sites by letters, in nats. It holds 0 at the sequence's own letters, and
        NaN where a site has no unit for a letter.

        Examples
        --------
        >>> model.mutation_effects(alignment.iloc[0]).loc["site5", "A"]
        """
        return sequences.mutation_effects(self._fitted, self.free_energy, sequence)

    # Fitted attributes.

    @property
    def adjustments_(self) -> list[str]:
        """Each change that the trainer made on its own, in words, as it was logged."""
        return list(self._fitted.progress.adjustments)

    algorithm_ = _setting("algorithm")
    learning_rate_ = _setting("learning_rate")
    weight_decay_ = _setting("weight_decay")
    gibbs_steps_ = _setting("gibbs_steps")
    sparsity_ = _setting("sparsity")
    components_ = _parameter(
        "components_",
        "W' of shape (n_components, n_visible), where a category or bin is one visible unit.\n\n"
        "For numeric columns, an RBM's hidden input is ``X @ components_.T + intercept_hidden_``.",
    )
    intercept_hidden_ = _parameter(
        "intercept_hidden_", "The hidden biases b, of shape (n_components,)."
    )
    intercept_visible_ = _parameter(
        "intercept_visible_",
        "The visible biases a, of shape (n_visible,).\n\n"
        "A Gaussian column has the energy x² / (2 ``variance_``) - a x.",
    )
    variance_ = _parameter(
        "variance_",
        "The variances 1/Λ of Gaussian units, of shape (n_visible,), with NaN for the others.",
    )

    @property
    def machine_(self) -> Machine:
        """The live ``rbmkit.core.Machine``, which works on standardised and one-hot rows.

        The model follows any change to its parameters. Call its ``constrain`` after one.
        """
        return self._fitted.machine

    @property
    def n_iter_(self) -> int:
        """The epochs that were run."""
        return self._fitted.progress.epoch

    @property
    def history_(self) -> list[dict[str, float]]:
        """A dict for each epoch: ``pandas.DataFrame(model.history_)`` makes it a table.

        Each has ``epoch``, ``updates``, ``learning_rate``, ``activity`` and
        ``reconstruction_error`` (standardised). With validation rows, about twenty also have a
        rough ``log_likelihood`` and ``validation_log_likelihood``, in nats. Under ``"ptt"``,
        an epoch that froze a checkpoint has its ``log_partition``.
        """
        return [dict(entry) for entry in self._fitted.progress.history]

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        return self._fitted.encoding.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns, if ``fit`` had a data frame."""
        names = self._fitted.encoding.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("The model was not fitted on columns with names.")
        return np.array(names, object)

    @property
    def visible_(self) -> list[str]:
        """Each column's kind, such as ``"bernoulli"``, ``"gaussian"`` or ``"categorical"``."""
        return list(self._fitted.encoding.kinds)

    @property
    def visible_names_(self) -> Array:
        """A name for each column of ``components_``. A category reads like ``"island=Dream"``."""
        names = np.array(self._fitted.encoding.unit_names, object)
        return attributes.in_column_order(self._fitted, names)

    # What a model defines. Only ``_design`` has no default.

    def _design(self, X: Any, sample_weight: Any) -> Design:
        raise NotImplementedError

    def _adapt_to(self, machine: Machine, rows: Rows) -> None:
        """Set whatever depends on the rows besides the parameters."""

    def _with_estimates(self, flat: Any, n_steps: int, seed: int, *, snap: bool) -> Any:
        fitted, rows = self._fitted, self._rows(flat, self._fitted.precise)
        return gaps.with_estimates(
            fitted, flat, rows, n_steps, seed, snap=snap, verbose=self.verbose
        )

    def _with_draws(self, flat: Any, n_steps: int, rng: RandomStream, n_draws: int) -> list[Any]:
        fitted, rows = self._fitted, self._rows(flat, self._fitted.machine)
        return gaps.drawn_copies(fitted, flat, rows, n_steps, rng, n_draws, self.verbose)

    def _readout(self) -> features.Readout:
        return features.Readout()

    def _hidden_from(self, given: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of ``_readout``."""
        return given, given

    @property
    def _n_features_out(self) -> int:
        return self._fitted.machine.n_hidden

    def _flat(self, X: Any, machine: Machine) -> Any:
        """``X`` with one row for each example."""
        return X

    def _shaped(self, rows: Any) -> Any:
        """The inverse of ``_flat``."""
        return rows

    # Plumbing.

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    def _arguments(self) -> dict[str, Any]:
        """Unlike ``get_params``, it also has those that a subclass's constructor leaves out."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _rng(self, random_state: Any) -> RandomStream:
        """An unseeded model must not repeat its draws each time that it is loaded or copied."""
        is_unseeded = random_state is None and self.random_state is None
        return self._fitted.rng(seed_from(None) if is_unseeded else random_state)

    def _rows(self, X: Any, machine: Machine, weights: Any = None) -> Rows:
        encoding = self._fitted.encoding
        table = encoding.align(as_table(self._flat(X, machine)), type(self).__name__)
        return Rows(table, encoding, dtype=machine.dtype, device=machine.device, weights=weights)

    def _map(self, X: Any, machine: Machine, function: Callable[[Tensor], Tensor]) -> Array:
        return map_rows(self._rows(X, machine), machine, function)

    def _decode(self, units: Any, *, snap: bool, like: Any = None, uniforms: Any = None) -> Any:
        """Rows like the training data, with the index of ``like`` if both are data frames."""
        rows = self._fitted.encoding.decode(units, snap=snap, uniforms=uniforms)
        if hasattr(rows, "iloc") and hasattr(like, "iloc"):
            rows.index = like.index
        return self._shaped(rows)

    @staticmethod
    def _warn(messages: list[str], category: type[Warning]) -> None:
        # The user's line is the fourth frame: after this, the public method and its decorator.
        for message in messages:
            warnings.warn(message, category, stacklevel=4)

    def _fitted_state(self) -> dict[str, Any]:
        return self._fitted.to_state()

    def _restore(self, state: dict[str, Any]) -> None:
        self._state = Fitted.from_state(state, torch_device(self.device))

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = [dtype_name(self.dtype)]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # Pickle would cut the optimiser's views loose from the tensors that they share.
        state = dict(super().__getstate__())
        return state | ({"_state": self._fitted.detached()} if "_state" in state else {})

    @plain_torch()
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._state = Fitted.from_detached(state["_state"], torch_device(self.device))
