"""Free energies and likelihoods, in nats and in the units of the user's data."""

from typing import Any

import numpy as np
from torch import Tensor

from rbmkit.data.weights import normalised_weights
from rbmkit.estimators.arguments import choice, is_auto, whole
from rbmkit.estimators.fitted import Array, Model
from rbmkit.exceptions import LikelihoodWarning
from rbmkit.likelihood import rows as row_scores
from rbmkit.likelihood.partition import LogPartition, log_partition

_GREY_LEVELS = (
    "X has grey levels in Bernoulli columns, and those have no probability: the scores can rank "
    'rows but are not log-likelihoods. Threshold X, or fit with visible="gaussian".'
)


class Scoring(Model):
    def free_energy(self, X: Any) -> Array:
        """F(x) for each row, such that log p(x) = -F(x) - log Z. Missing entries are summed out."""
        return self._free_energy(X)[0]

    def log_partition(
        self,
        *,
        method: str = "auto",
        n_chains: int = 100,
        n_steps: int | str = "auto",
        random_state: Any = 0,
    ) -> LogPartition:
        """log Z, with ``.value``, ``.stderr``, ``.forward``, ``.reverse`` and ``.method``.

        ``"auto"`` enumerates where that takes seconds, as ``"exact"`` always does. Otherwise, or
        with ``"ais"``, it anneals ``n_chains`` chains through ``n_steps`` temperatures in each
        direction. The result is kept: scores use it, ``save`` stores it, and a later call with
        no arguments returns it.
        """
        fitted = self._fitted
        is_default = (method, n_chains, n_steps, random_state) == ("auto", 100, "auto", 0)
        if fitted.log_partition is None or not is_default:
            fitted.log_partition = log_partition(
                fitted.machine,
                fitted.moments,
                fitted.chains,
                fitted.stream(random_state),
                method=choice("method", method, ("auto", "exact", "ais")),
                n_chains=whole("n_chains", n_chains, 2),
                n_steps=None if is_auto(n_steps) else whole("n_steps", n_steps),
            )
        self._warn(fitted.log_partition.doubts(), LikelihoodWarning)
        return fitted.log_partition

    def score_samples(self, X: Any) -> Array:
        """log p(x) for each row. A row with gaps gets an estimate for its observed entries."""
        energies, has_grey_levels = self._free_energy(X)
        self._warn([_GREY_LEVELS] * has_grey_levels, LikelihoodWarning)
        return np.subtract(-self.log_partition().value, energies, out=energies)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of ``score_samples``: higher is better."""
        scores = self.score_samples(X)
        return float(np.average(scores, weights=normalised_weights(sample_weight, len(scores))))

    def pseudo_likelihood(self, X: Any) -> Array:
        """Σ_j log p(x_j | the other columns) for each row, exactly. It needs no log Z.

        It is defined for complete rows of binary and categorical columns.
        """
        machine = self._fitted.precise
        if machine.visible.n_gaussian:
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

        return self._map(X, machine, scored)

    def _free_energy(self, X: Any) -> tuple[Array, bool]:
        """F(x), and whether any Bernoulli unit held a grey level."""
        fitted, grey = self._fitted, []

        def energies(v: Tensor) -> Tensor:
            binary = v[:, : fitted.encoding.n_bernoulli]
            grey.append(bool(((binary > 0) & (binary < 1)).any()))
            energy = row_scores.free_energy(fitted.precise, fitted.moments, v)
            return energy + fitted.log_scale(v)

        return self._map(X, fitted.precise, energies), any(grey)
