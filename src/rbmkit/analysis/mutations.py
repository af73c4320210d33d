"""What changing one site of a sequence does to its probability."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.data.cells import Array, listing

GAP = "-"
_UNKNOWN = ("?", "X", "N")  # These mean a missing letter, unless the alphabet has them.
_BLOCK_CELLS = 1_000_000


def _letters(text: str, labels: list[list[Any]]) -> list[Any]:
    spelt = {str(label): label for site in labels for label in site}
    spelt = (
        {".": spelt.get(GAP, ".")} | {key.lower(): label for key, label in spelt.items()} | spelt
    )
    unknown = dict.fromkeys([*_UNKNOWN, *map(str.lower, _UNKNOWN)])
    return [(unknown | spelt).get(letter, letter) for letter in "".join(text.split())]


def wild_type(sequence: Any, sites: Sequence[str], labels: list[list[Any]]) -> Array:
    """One cell for each site, from a string, a list, a series or a table of one row."""
    if isinstance(sequence, pd.Series):
        sequence = sequence.to_frame().T
    if isinstance(sequence, pd.DataFrame) and set(map(str, sequence.columns)) == set(sites):
        sequence = sequence.rename(columns=str)[list(sites)]
    is_text = isinstance(sequence, str)
    cells = np.atleast_2d(np.array(_letters(sequence, labels) if is_text else sequence, object))
    if cells.ndim > 2 or len(cells) != 1:
        raise ValueError(f"Give one sequence, not an array of shape {cells.shape}.")
    if cells.shape[1] != len(sites):
        raise ValueError(
            f"The sequence has {cells.shape[1]:,} sites, but the model has {len(sites):,}. Align "
            f"it to the training sequences, with {GAP!r} for a gap."
        )
    known = {label for site in labels for label in site}
    strays = [
        f"{cell!r} at {site}"
        for site, cell in zip(sites, cells[0], strict=True)
        if not pd.isna(cell) and cell not in known
    ]
    if strays:
        raise ValueError(f"The model's alphabet lacks some of the sequence: {listing(strays)}.")
    return np.where(pd.isna(cells[0]), np.nan, cells[0])


def mutation_effects(
    free_energy: Callable[[Array], Array],
    wild: Array,
    sites: Sequence[str],
    labels: list[list[Any]],
) -> pd.DataFrame:
    """log p(mutant) - log p(wild) = F(wild) - F(mutant), for each site and each of its labels."""
    letters = sorted({label for site in labels for label in site}, key=str)
    column_of, alphabet = {label: at for at, label in enumerate(letters)}, np.array(letters, object)
    changes = np.array([(at, column_of[label]) for at, site in enumerate(labels) for label in site])
    effects, reference = np.full((len(sites), len(letters)), np.nan), free_energy(wild[None])
    for block in np.array_split(changes, 1 + len(changes) * len(sites) // _BLOCK_CELLS):
        site, letter = block.T
        mutants = np.tile(wild, (len(block), 1))
        mutants[np.arange(len(block)), site] = alphabet[letter]
        is_same = wild[site] == alphabet[letter]
        effects[site, letter] = np.where(is_same, 0, reference - free_energy(mutants))
    return pd.DataFrame(effects, pd.Index(sites, name="site"), letters)
