"""Filling the missing cells of the user's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from rbmkit.data.cells import Selection
from rbmkit.data.decoding import Uniforms
from rbmkit.data.rows import Rows
from rbmkit.estimators.fitted import Array, Fitted, map_rows
from rbmkit.estimators.progress import row_progress
from rbmkit.inference.clamped import sampled_expectations
from rbmkit.kernels.random import RandomStream

Advance = Callable[[int], None]


def uniforms_of(rng: RandomStream) -> Uniforms:
    """For the codecs, which draw what a drawn unit leaves open."""
    return lambda shape: rng.uniform(*shape).numpy(force=True).astype(np.float64)


def _filled(
    fitted: Fitted,
    X: Any,
    rows: Rows,
    complete: Callable[[Tensor], Tensor],
    advance: Advance,
    *,
    snap: bool,
    uniforms: Uniforms | None = None,
) -> Any:
    def reported(v: Tensor) -> Tensor:
        whole = complete(v)
        advance(len(v))
        return whole

    def units_of(some: Selection) -> Array:
        chosen = rows if isinstance(some, slice) else rows.subset(some)
        return map_rows(chosen, fitted.machine, reported)

    if rows.is_sparse:
        rows.moments()  # Checks the rows with no gap too, which are otherwise never read.
    return fitted.encoding.fill_from(X, units_of, snap=snap, uniforms=uniforms)


def with_estimates(
    fitted: Fitted, X: Any, rows: Rows, n_sweeps: int, seed: int, *, snap: bool, verbose: int = 0
) -> Any:
    """A copy of ``X``, whose encoded ``rows`` are in float64, with each gap at its best guess."""
    with row_progress("Filling", len(rows), verbose) as advance:
        return _filled(
            fitted, X, rows, lambda v: fitted.filled(v, n_sweeps, seed), advance, snap=snap
        )


def with_sampled_estimates(fitted: Fitted, X: Any, rows: Rows, n_sweeps: int, *, snap: bool) -> Any:
    """``with_estimates`` by sampling alone, even where the gaps are few enough to list."""
    machine = fitted.precise
    start = fitted.moments.even_mean(machine)

    def filled(v: Tensor) -> Tensor:
        return sampled_expectations(machine, v, start, n_sweeps, 0).visible

    return _filled(fitted, X, rows, filled, lambda _: None, snap=snap)


def drawn_copies(
    fitted: Fitted, X: Any, rows: Rows, n_sweeps: int, rng: RandomStream, n_draws: int, verbose: int
) -> list[Any]:
    """Copies of ``X`` with its gaps drawn given the rest of each row."""

    def drawn(v: Tensor) -> Tensor:
        return fitted.completed(v, rng, n_sweeps)[:, : v.shape[1]]

    with row_progress("Drawing", n_draws * len(rows), verbose) as advance:
        return [
            _filled(fitted, X, rows, drawn, advance, snap=True, uniforms=uniforms_of(rng))
            for _ in range(n_draws)
        ]
