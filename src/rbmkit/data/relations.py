"""Columns that others nearly determine, held as the residuals of linear relations."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rbmkit.data import cells
from rbmkit.data.cells import Array

# A term counts as observed once the row leaves less than this share of its variance open.
_KNOWN_VARIANCE = 0.1
EXACT = 1e-9  # A smaller residual, in its column's deviations, is the arithmetic's own error.


def straightened(values: Array, bend: Array) -> Array:
    """x where ``bend`` is 0, and otherwise asinh(x / bend): a logarithm that can take 0."""
    return np.where(bend > 0, np.arcsinh(values / np.where(bend > 0, bend, 1)), values)


@dataclass
class Relations:
    """A change of variables from some columns x to as many terms u = t - A t.

    t = (straightened(x, ``bend``) - ``centre``) / ``scale``, and A is ``slopes``. A column whose
    row of A is not zero is derived, and its term is a residual; the others' terms are themselves.
    ``members`` are places among the binned columns, and a column comes after those it follows.

    Where a derived column is observed and one that it follows is not, the row fixes a combination
    of terms. Those rows treat the terms as independent normals of ``mean`` and ``variance``.
    """

    members: Array
    bend: Array
    centre: Array
    scale: Array
    slopes: Array
    mean: Array
    variance: Array

    def __post_init__(self) -> None:
        self.is_derived: Array = np.asarray(self.slopes.any(1))
        self._mixing = np.linalg.inv(np.eye(len(self.members)) - self.slopes)  # t = mixing @ u.

    def to_state(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Relations":
        return cls(**{field.name: np.array(state[field.name]) for field in fields(cls)})

    def standardised(self, values: Array) -> Array:
        """t, from the members' values."""
        return np.asarray((straightened(values, self.bend) - self.centre) / self.scale)

    def _x(self, t: Array) -> Array:
        straight = t * self.scale + self.centre
        bent = np.sinh(straight.clip(-700, 700)) * self.bend
        return np.asarray(np.where(self.bend > 0, bent, straight))

    def _terms(self, t: Array) -> Array:
        """NaN wherever a column that a term needs is missing."""
        terms: Array = t - np.nan_to_num(t) @ self.slopes.T
        terms[(np.abs(terms) < EXACT) & self.is_derived] = 0
        terms[np.isnan(t) @ (self.slopes != 0).T] = np.nan
        return terms

    def residuals(self, values: Array) -> Array:
        """The members (n_rows, n_members), with each derived one replaced by its residual."""
        return np.where(self.is_derived, self._terms(self.standardised(values)), values)

    def _is_entangled(self, t: Array) -> Array:
        """Which rows have a derived column but lack one that it follows."""
        return np.asarray((np.isnan(self._terms(t)) & ~np.isnan(t)).any(1))

    def _gain(self, t: Array) -> tuple[Array, Array]:
        """For each row, Cov(u, t) Cov(t)⁻¹ over its observed columns, and that Cov(t)."""
        is_seen = ~np.isnan(t)
        cross = (self._mixing * self.variance)[None] * is_seen[:, :, None]
        covariance = (cross @ self._mixing.T) * is_seen[:, None, :]
        covariance += np.eye(t.shape[1]) * ~is_seen[:, None, :]
        return np.linalg.solve(covariance, cross).transpose(0, 2, 1), covariance

    def _blocks(self, t: Array) -> list[Array]:
        """The entangled rows, in groups small enough to hold a covariance for each row."""
        rows = np.flatnonzero(self._is_entangled(t))
        return [rows[span] for span in cells.spans(len(rows), t.shape[1] ** 2)]

    def infer(self, values: Array) -> tuple[Array, Array]:
        """``residuals``, with the gaps that the rest of a row all but fixes set to their means.

        Also, for each row, log p(its observed t) - log p(the terms that are returned).
        """
        t, found = self.standardised(values), self.residuals(values)
        surplus = np.zeros(len(t))
        for rows in self._blocks(t):
            gain, covariance = self._gain(t[rows])
            surprise = np.nan_to_num(t[rows] - self._mixing @ self.mean)
            terms = self.mean + np.einsum("rut,rt->ru", gain, surprise)
            is_known = np.einsum("rut,tu->ru", gain, self._mixing) > 1 - _KNOWN_VARIANCE
            estimates = np.where(self.is_derived, terms, self._x(terms))
            found[rows] = np.where(np.isnan(found[rows]) & is_known, estimates, found[rows])
            whitened = np.linalg.solve(covariance, surprise[:, :, None])[:, :, 0]
            seen = (surprise * whitened).sum(1) + np.linalg.slogdet(covariance)[1]
            seen += np.log(2 * np.pi) * (~np.isnan(t[rows])).sum(1)
            each = (terms - self.mean) ** 2 / self.variance + np.log(2 * np.pi * self.variance)
            surplus[rows] = ((each * ~np.isnan(found[rows])).sum(1) - seen) / 2
        return found, surplus

    def log_slope(self, values: Array) -> Array:
        """log dt/dx at each cell."""
        return np.asarray(
            -np.log(np.where(self.bend > 0, np.hypot(values, self.bend), 1) * self.scale)
        )

    def restore(self, residuals: Array, observed: Array) -> Array:
        """Invert ``residuals`` (n_draws, n_rows, n_members), holding each row's observed cells.

        The terms make the least move, in their own deviations, that agrees with those cells.
        """
        terms = np.where(self.is_derived, residuals, self.standardised(residuals))
        t = self.standardised(observed)
        known = self._terms(t)
        terms = np.where(np.isnan(known), terms, known)
        for rows in self._blocks(t):
            surprise = np.nan_to_num(t[rows] - terms[:, rows] @ self._mixing.T)
            terms[:, rows] += np.einsum("rut,drt->dru", self._gain(t[rows])[0], surprise)
        return np.where(np.isnan(observed), self._x(terms @ self._mixing.T), observed)

    def reflected(self, values: Array, low: Array, high: Array) -> Array:
        """Values beyond a range, mirrored into it. Clipping alone would pile them on its ends.

        The mirror is in t. In x, twice the greatest price would come back as the least.
        """
        inside = values.clip(low, high)
        mirrored = self._x(2 * self.standardised(inside) - self.standardised(values))
        return np.where(inside == values, values, mirrored.clip(low, high))
