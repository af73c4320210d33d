"""A few rows as text: documents as words, sequences as strings, and the rest as a table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from rbmkit.plot.evidence import Evidence
from rbmkit.plot.likeness import MOST_COLUMNS, as_frame

_N_ROWS, _MOST_WORDS, _MOST_SITES, _MOST_LETTERS = 6, 20, 120, 120
_SPARSE = 0.25  # Rows with a smaller share of ones are easier to read as lists of names.


class Examples(NamedTuple):
    title: str
    style: str  # The table's class in the page.
    header: list[str]
    rows: list[list[str]]


def shortened(text: object, most: int = _MOST_LETTERS) -> str:
    text = str(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    is_real = isinstance(value, float | np.floating)
    return f"{value:.{7 if abs(value) >= 1e4 else 4}g}" if is_real else shortened(value, 40)


def _words(title: str, evidence: Evidence, rows: Tensor) -> Examples:
    names, lines = evidence.encoding.unit_names, []
    rare_first = evidence.fitted.moments.mean.cpu().argsort(stable=True)
    for row in rows:
        present = rare_first[row[rare_first] > 0.5].tolist()
        line = ", ".join(shortened(names[at], 40) for at in present[:_MOST_WORDS]) or "(none)"
        n_more = len(present) - _MOST_WORDS
        lines.append([f"{line} and {n_more:,} commoner ones" if n_more > 0 else line])
    return Examples(title, "words", [], lines)


def _table(title: str, evidence: Evidence, rows: Tensor) -> Examples:
    frame = as_frame(evidence, rows)
    cells = [
        [_cell(value) for value in row] for row in frame.iloc[:, :_MOST_SITES].to_numpy(object)
    ]
    is_long = frame.shape[1] > MOST_COLUMNS
    if is_long and all(len(cell) <= 1 for row in cells for cell in row):
        end = "…" * (frame.shape[1] > _MOST_SITES)
        lines = [["".join(cell or "?" for cell in row) + end] for row in cells]
        return Examples(title, "sequences", [], lines)
    header, end = [shortened(name, 40) for name in frame.columns[:MOST_COLUMNS]], ["…"] * is_long
    return Examples(title, "cells", header + end, [row[:MOST_COLUMNS] + end for row in cells])


def examples(evidence: Evidence) -> list[Examples]:
    encoding = evidence.encoding
    is_text = (
        encoding.names is not None
        and encoding.is_identity
        and encoding.n_columns > 2 * MOST_COLUMNS
        and evidence.data.nanmean() < _SPARSE
    )
    return [
        (_words if is_text else _table)(title, evidence, rows[:_N_ROWS])
        for title, rows in (("Rows of data", evidence.data), ("Samples", evidence.samples))
    ]
