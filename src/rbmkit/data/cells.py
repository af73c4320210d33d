"""What the cells of a chunk are: missing, numbers or text; and how to name their place."""

import datetime
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Name: TypeAlias = str | int
Selection: TypeAlias = slice | Array

CHUNK_CELLS = 1 << 21
ENTRY_CELLS = 4  # A sparse entry takes about as much working memory as this many dense cells.
MAX_CATEGORIES = 1_000
NUMBER_KINDS = "biuf"
MAX_EXACT_INTEGER = 2**53  # Past this, float64 rounds integers.
ROUNDING = 1e-6  # How far outside [0, 1] arithmetic in float32 may leave a scaled value.
_TRUTH = {"true": 1, "false": 0}
_DATES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
    pd.Period,
)


def spans(n_rows: int, row_cells: int, max_rows: int | None = None) -> Iterator[slice]:
    """Runs of rows, in order, with about ``CHUNK_CELLS`` cells in each."""
    step = max(1, min(CHUNK_CELLS // max(row_cells, 1), max_rows or n_rows))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def row_numbers(n_rows: int) -> Array:
    """``range(n_rows)``, at four bytes a row if that will do."""
    return np.arange(n_rows, dtype=np.int32 if n_rows < 2**31 else np.int64)


def as_indices(rows: Any, n_rows: int) -> Array:
    """Row numbers or a mask, read as NumPy reads them, as int64 numbers from 0."""
    rows = np.asarray(rows)
    indices = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows.astype(np.int64)
    if len(indices) and not (indices.min() >= 0 and indices.max() < n_rows):
        return np.arange(n_rows)[indices]
    return indices


def column_title(names: Sequence[Name] | None, column: int) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def listing(items: Sequence[Any], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


@dataclass(frozen=True)
class Origin:
    """Where a chunk came from, so that a message can point at the user's own cell."""

    names: Sequence[Name] | None
    rows: Selection

    def place(self, row: int, column: int) -> str:
        start = (self.rows.start or 0) if isinstance(self.rows, slice) else None
        number = np.asarray(self.rows)[row] if start is None else start + row
        return f"row {number}, {column_title(self.names, column)}"

    def infinity(self, row: int, column: int) -> ValueError:
        return ValueError(
            f"X contains infinity at {self.place(row, column)}. "
            "Replace it with a finite number, or with NaN to mark it as missing."
        )


def first(mask: Array) -> tuple[int, int]:
    """The row and column of the first true cell."""
    return divmod(int(mask.argmax()), int(mask.shape[1]))


def stored_place(chunk: Any, entry: int) -> tuple[int, int]:
    """The row and column of one stored entry of a CSR matrix."""
    return int(np.searchsorted(chunk.indptr, entry, side="right")) - 1, int(chunk.indices[entry])


def pick(chunk: Any, columns: Array) -> Any:
    """Some columns, in rising order, with no copy if that is all of them."""
    return chunk if len(columns) == chunk.shape[1] else chunk[:, columns]


def dense(chunk: Any) -> Array:
    return np.asarray(chunk if isinstance(chunk, np.ndarray) else chunk.toarray())


def without(chunk: Any, column: int) -> Array:
    """A dense copy of a chunk in which one column is missing."""
    chunk = dense(chunk)
    is_exact = chunk.dtype.kind in "bf" or (
        chunk.dtype.kind in "iu" and abs(chunk).max() <= MAX_EXACT_INTEGER
    )
    copy: Array = chunk.astype(np.float64 if is_exact else object)
    copy[:, column] = np.nan
    return copy


def missing(cells: Array) -> Array:
    """Where cells are NaN, None, NA or empty text."""
    if cells.dtype.kind in "US":
        return np.asarray(cells == cells.dtype.type())
    mask: Array = pd.isna(cells)
    if cells.dtype.kind == "O":
        mask[~mask] = cells[~mask] == ""
    return mask


def is_in_unit_range(values: Array) -> bool:
    """Whether every number, NaN aside, lies in [0, 1]."""
    if values.dtype.kind == "b" or not values.size:
        return True
    if values.min() >= 0 and values.max() <= 1:
        return True
    return not ((values < 0) | (values > 1)).any()  # NaN spoils the quicker test above.


def dates_error(title: str) -> ValueError:
    return ValueError(
        f"Found dates or times in {title}, and the models cannot read them. "
        "Drop them, or turn them into numbers such as days since a start."
    )


def object_dtype(cells: Array, title: str) -> str:
    """The pandas dtype that suits a column of Python objects; "object" means that it has text."""
    cells = cells[~pd.isna(cells)]
    types = set(map(type, cells))
    if any(issubclass(found, _DATES) for found in types):
        raise dates_error(title)
    for found in types:
        if issubclass(found, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported, but {title} has some.")
        if not issubclass(found, str | numbers.Number | np.bool_):
            row = "; are the rows of unequal length?" if found in (list, tuple, np.ndarray) else "."
            raise TypeError(
                f"Each cell of the argument must be a string or a number, but {title} holds "
                f"a {found.__name__}{row}"
            )
    if any(issubclass(found, str) for found in types):
        types = set(map(type, cells[cells != ""]))
    if any(issubclass(found, str) for found in types):
        return "object"
    if types and types <= {bool, np.bool_}:
        return "boolean"
    return "float64"


def parse_number(cell: Any) -> int | float | None:
    """The number that a cell is or spells, as an int if it is whole; otherwise ``None``."""
    if isinstance(cell, str):
        text = cell.strip().lower()
        if text in _TRUTH:
            return _TRUTH[text]
        if text.removeprefix("-").isdecimal() and len(text) < 100:
            return int(text)
    elif isinstance(cell, numbers.Integral):
        return int(cell)
    try:
        number = float(cell)
    except (TypeError, ValueError):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def as_numbers(chunk: Any, columns: Array, origin: Origin) -> Any:
    """Some columns of a chunk as numbers, with NaN for missing. Text must spell a number."""
    cells = pick(chunk, columns)
    if cells.dtype.kind in NUMBER_KINDS:
        return cells
    try:
        values = cells.astype(np.float64)
    except (TypeError, ValueError):
        codes, distinct = pd.factorize(cells.astype(object).ravel())
        codes = codes.reshape(cells.shape)
        parsed = [np.nan if cell == "" else parse_number(cell) for cell in distinct]
        if None in parsed:
            row, column = first(codes == parsed.index(None))
            raise ValueError(
                f"Expected a number at {origin.place(row, columns[column])}, but found "
                f"{str(cells[row, column])!r}. Correct it, or replace it with NaN if it is missing."
            ) from None
        values = np.array([*parsed, np.nan], dtype=np.float64)[codes]
    if np.isinf(values).any():
        row, column = first(np.isinf(values))
        raise origin.infinity(row, columns[column])
    return values
