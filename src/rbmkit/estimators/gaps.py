"""Filling the missing cells of the user's rows."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from rbmkit.data.cells import Selection
from rbmkit.data.rows import Rows
from rbmkit.estimators.fitted import Array, Fitted, map_rows
from rbmkit.kernels.random import RandomStream


def _filled(
    fitted: Fitted, X: Any, rows: Rows, complete: Callable[[Tensor], Tensor], *, snap: bool
) -> Any:
    def units_of(some: Selection) -> Array:
        chosen = rows if isinstance(some, slice) else rows.subset(some)
        return map_rows(chosen, fitted.machine, complete)

    if rows.is_sparse:
        rows.moments()  # Checks the rows with no gap too, which are otherwise never read.
    return fitted.encoding.fill_from(X, units_of, snap=snap)


def with_estimates(
    fitted: Fitted, X: Any, rows: Rows, n_sweeps: int, seed: int, *, snap: bool
) -> Any:
    """A copy of ``X``, whose encoded ``rows`` are in float64, with each gap at its best guess."""
    return _filled(fitted, X, rows, lambda v: fitted.filled(v, n_sweeps, seed), snap=snap)


def with_draws(fitted: Fitted, X: Any, rows: Rows, n_sweeps: int, rng: RandomStream) -> Any:
    """A copy of ``X`` with its gaps drawn given the rest of each row."""
    return _filled(
        fitted, X, rows, lambda v: fitted.completed(v, rng, n_sweeps)[:, : v.shape[1]], snap=True
    )
