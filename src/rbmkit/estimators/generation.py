"""Samples, Gibbs steps and imputations."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from rbmkit.data.cells import Selection
from rbmkit.estimators.arguments import choice, flag, is_auto, seed_from, whole
from rbmkit.estimators.fitted import Array, Model
from rbmkit.exceptions import MixingWarning
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine, side_by_side
from rbmkit.sampling.clamped import draw_missing
from rbmkit.sampling.draw import draw
from rbmkit.sampling.path import Path
from rbmkit.training.monitor import spread_indices

_CLAMPED_SWEEPS = 50
_MOST_STARTS = 2000


class Generation(Model):
    def sample(
        self,
        n_samples: int,
        *,
        method: str = "gibbs",
        n_steps: int | str = "auto",
        start: Any = None,
        mean: bool = False,
        random_state: Any = None,
    ) -> Any:
        """Draw rows like the training data, with its units, labels and column names.

        ``method`` is ``"gibbs"``, or ``"tempering"``, which costs more but crosses between modes.
        Chains begin at the rows ``start``, or else where the training chains followed the data to.
        ``n_steps`` is the burn-in in sweeps. ``"auto"`` measures it on pilot chains, and gives a
        ``MixingWarning`` if those from the data and those from noise have not met. ``mean=True``
        returns each sample's E[v | h], which makes smoother pictures.
        """
        fitted, n_samples = self._fitted, whole("n_samples", n_samples)
        tempered = choice("method", method, ("gibbs", "tempering")) == "tempering"
        n_sweeps, mean = None if is_auto(n_steps) else whole("n_steps", n_steps), flag("mean", mean)
        machine, stream = fitted.machine, self._stream(random_state)
        path, chains = Path(machine, fitted.moments), fitted.chains
        if start is not None:
            rows = self._rows(start, machine)
            chains = self._completed(rows.take(spread_indices(len(rows), _MOST_STARTS)), stream)
        elif chains is None:
            chains = path.draw_base(n_samples, stream)
        result = draw(path, chains, n_samples, stream, tempered=tempered, n_sweeps=n_sweeps)
        if not result.has_mixed:
            remedy = "a large n_steps (--steps)" if tempered else 'method="tempering" (--method)'
            message = (
                f"The chains have not mixed in {2 * result.burn_in} sweeps: those from the data "
                "and from noise have not met, or move too slowly (autocorrelation time "
                f"{result.autocorrelation_time:.0f} sweeps or more). The samples may weigh the "
                f"model's modes wrongly. Try {remedy}."
            )
            self._warn([message], MixingWarning)
        v = result.rows
        if mean:
            v = machine.visible.mean(machine.down(machine.sample_hidden(machine.up(v), stream)))
        return self._decode(v, snap=not mean)

    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Any = None) -> Any:
        """Move each row by ``n_steps`` Gibbs sweeps. Missing entries are drawn first."""
        machine, stream = self._fitted.machine, self._stream(random_state)
        n_steps = whole("n_steps", n_steps)

        def moved(v: Tensor) -> Tensor:
            v = self._completed(v, stream)
            for _ in range(n_steps):
                v = machine.sweep(v, stream)
            return v

        return self._decode(self._map(X, machine, moved), snap=True, like=X)

    def sample_hidden(self, X: Any, *, random_state: Any = None) -> Array:
        """One draw of the 0/1 hidden units h given each row: (n_rows, n_components)."""
        machine, stream = self._fitted.machine, self._stream(random_state)

        def drawn(v: Tensor) -> Tensor:
            hidden = machine.sample_hidden(machine.up(self._completed(v, stream)), stream)
            return side_by_side([state.activity for state in hidden])

        return self._map(X, machine, drawn)

    def impute(
        self,
        X: Any,
        *,
        mean: bool = False,
        n_draws: int | None = None,
        n_steps: int = _CLAMPED_SWEEPS,
        random_state: Any = None,
    ) -> Any:
        """A copy of ``X`` with its missing cells filled, and every other cell untouched.

        Binary and categorical cells get their most probable value given the rest of the row. Real
        ones get their conditional mean, made whole or non-negative if the column was. With
        ``mean=True`` numbers are left as means, so a 0/1 cell holds a probability. These estimates
        average ``n_steps`` sweeps and depend on each row alone.

        ``n_draws`` gives a list of that many copies instead, each a draw from the conditional
        distribution after ``n_steps`` sweeps. To sample given some columns, blank the others.
        """
        fitted, n_steps, mean = self._fitted, whole("n_steps", n_steps), flag("mean", mean)
        if n_draws is None:
            seed = 0 if random_state is None else seed_from(random_state)
            expected = partial(fitted.filled, n_sweeps=n_steps, seed=seed)
            return self._filled(X, fitted.precise, expected, snap=not mean)
        if mean:
            raise ValueError("Ask for either mean=True or n_draws, not both.")
        drawn = partial(self._completed, stream=self._stream(random_state), n_sweeps=n_steps)
        copies = range(whole("n_draws", n_draws))
        return [self._filled(X, fitted.machine, drawn, snap=True) for _ in copies]

    def _filled(
        self, X: Any, machine: Machine, complete: Callable[[Tensor], Tensor], *, snap: bool
    ) -> Any:
        flat = self._flat(X, machine)
        rows = self._rows(flat, machine)

        def units_of(some: Selection) -> Array:
            chosen = rows if isinstance(some, slice) else rows.subset(some)
            return self._map_rows(chosen, machine, complete)

        if rows.is_sparse:
            rows.moments()  # Checks the rows with no gap too, which are otherwise never read.
        return self._shaped(self._fitted.encoding.fill_from(flat, units_of, snap=snap))

    def _completed(
        self, v: Tensor, stream: RandomStream, n_sweeps: int = _CLAMPED_SWEEPS
    ) -> Tensor:
        if not v.isnan().any():
            return v
        return draw_missing(self._fitted.machine, v, self._fitted.moments.mean, n_sweeps, stream)
