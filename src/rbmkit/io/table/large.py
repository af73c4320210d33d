"""The quick way through a large table: pandas converts the columns that are plain numbers.

The result is the same as if every cell had been read as text.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io.options import ReadOptions
from rbmkit.io.table import numbers
from rbmkit.io.table.lines import Lines
from rbmkit.io.table.spellings import NUMBER_GAPS

_LONG = re.compile(r"[\d.,]{17}")
# Before 3.1, pandas' usual conversion is exact only up to 15 digits.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0", pd.__version__) else {}


def read_columns(
    lines: Lines, body: NDArray[Any], width: int, options: ReadOptions
) -> tuple[list[Any], set[str]]:
    """Each column as numbers or as text, and the decimal marks that the numbers prove."""
    rows = lines.rows
    sample = [rows.cells(index)[:width] for index in body[: rows.n_sampled]]
    decimal, marks, gaps = _plain_columns(sample, lines.delimiter, options)
    # In a wide table, a list of gaps for each column costs more than reading some columns again.
    is_wide = width > 1_000
    is_long = any(_LONG.search(cell) for cells in sample[:9] for cell in cells if len(cell) > 16)
    frame = lines.parse(
        body,
        width,
        decimal=decimal,
        na_values=list(set().union(*gaps.values())) if is_wide else gaps,
        **(_EXACT if is_long else {}),
    )
    columns, surprises = [], []
    for position, column in frame.items():
        values = column.array if isinstance(column.dtype, pd.StringDtype) else column.to_numpy()
        columns.append(values)
        if values.dtype.kind == "O":
            is_sound = pd.api.types.is_string_dtype(column) and not column.hasnans
        elif position not in gaps or values.dtype.kind not in "if":
            is_sound = values.dtype.kind == "b"
        else:  # Codes that are sorted downward show their leading zeros only after the sample.
            may_be_code = not is_wide and values[0] >= 100
            least = rows.cells(body[np.nanargmin(values)])[position] if may_be_code else ""
            is_sound = not re.match(r"0\d", least)
        if not is_sound:
            surprises.append(position)
    if surprises:
        again = lines.parse(body, width, dtype=object, na_filter=False, usecols=surprises)
        for position, cells in again.items():
            columns[position] = cells.to_numpy()
    return columns, marks


def _plain_columns(
    sample: list[list[str]], delimiter: str, options: ReadOptions
) -> tuple[str, set[str], dict[int, list[str]]]:
    """The decimal mark, those proven, and the columns that pandas may convert, with their gaps.

    A mark in doubt is one that pandas will not meet, so that fractions come back as text.
    """
    columns = [set(map(str.strip, cells)) for cells in zip(*sample, strict=True)]
    bare = re.compile(r"(?:(?!0\d|-?\d{16,} )[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)? )++")
    plain, marks = {}, set[str]()
    for column, cells in enumerate(columns):
        gaps = cells.intersection(NUMBER_GAPS)
        joined = " ".join(cells - gaps) + " "
        if bare.fullmatch(joined) and not (delimiter == "," and "," in joined):
            plain[column] = ["", "NA", *gaps]
            marks |= {mark for mark in {".", ","} - marks if numbers.proves(mark, joined)}
    decimal = options.decimal or ("." if delimiter == "," else "".join(marks))
    return decimal if len(decimal) == 1 and decimal != delimiter else "\1", marks, plain
