"""Couplings, contacts and mutations, in the order and the units of the user's columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmkit.analysis import couplings as analysis
from rbmkit.analysis import mutations
from rbmkit.data.cells import listing
from rbmkit.data.rows import Rows
from rbmkit.estimators.attributes import as_array, in_column_order
from rbmkit.estimators.fitted import Array, Fitted

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 5000, 2e7, 500


def site_labels(fitted: Fitted) -> list[list[Any]]:
    """The values that each column can hold: none, if it is not binary or categorical."""
    labels = fitted.encoding.columns.labels
    usual = {"bernoulli": [0, 1]}
    return [labels.get(at, usual.get(kind, [])) for at, kind in enumerate(fitted.encoding.kinds)]


def _standardised_couplings(fitted: Fitted, rows: Rows) -> tuple[Array, Array]:
    """J between the machine's units in column order, and each unit's column."""
    analysis.check_size(fitted.machine)
    weights = np.ones(len(rows)) if rows.weights is None else as_array(rows.weights).astype(float)
    places, rng = np.arange(len(rows)), fitted.rng(0)
    most = max(min(_MOST_ROWS, int(_MOST_CELLS / fitted.encoding.width)), _FEWEST_ROWS)
    if len(rows) > most:  # Rows at equal steps of weight stand for all.
        marks = (np.arange(most) + 0.5) * weights.sum() / most
        places, weights = np.unique(weights.cumsum().searchsorted(marks), return_counts=True)
    v = torch.cat([fitted.completed(block, rng) for block in rows.subset(places).chunks()])
    order, like = np.random.default_rng(0).permutation(len(v)), fitted.precise.like
    shares = like.new_tensor(weights[order] / weights.sum())
    J = as_array(analysis.couplings(fitted.precise, v[order].to(like.device).to(like), shares))
    unit_column = np.sort(fitted.encoding.unit_column)
    J = in_column_order(fitted, in_column_order(fitted, J).T)
    return analysis.between_columns(J, unit_column), unit_column


def couplings(fitted: Fitted, rows: Rows) -> Array:
    J, scale = (
        _standardised_couplings(fitted, rows)[0],
        in_column_order(fitted, fitted.encoding.scale),
    )
    return np.asarray(J / scale / scale[:, None])


def contacts(fitted: Fitted, rows: Rows) -> Array:
    J, unit_column = _standardised_couplings(fitted, rows)
    weights = np.ones(len(J))
    for at, labels in enumerate(site_labels(fitted)):
        first = unit_column.searchsorted(at)
        if fitted.encoding.kinds[at] == "bernoulli":
            weights[first] = 0.5  # As two categories, its couplings would be ±J/2.
        elif mutations.GAP in labels:  # Gaps come in runs, which couples them without a contact.
            weights[first + labels.index(mutations.GAP)] = 0
    return analysis.contact_scores(J, unit_column, weights)


def mutation_effects(
    fitted: Fitted, free_energy: Callable[[Array], Array], sequence: Any
) -> pd.DataFrame:
    labels = site_labels(fitted)
    sites = [fitted.encoding.columns.name(at) for at in range(len(labels))]
    if others := [site for site, letters in zip(sites, labels, strict=True) if not letters]:
        raise ValueError(
            "Mutations are defined for binary and categorical columns, but these hold numbers: "
            f'{listing(others)}. If they are codes, fit with visible="categorical".'
        )
    wild = mutations.wild_type(sequence, sites, labels)
    return mutations.mutation_effects(free_energy, wild, sites, labels)
