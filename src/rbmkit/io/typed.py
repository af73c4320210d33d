"""Tables whose cells have types: xlsx, Parquet and NumPy's record arrays."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io import guards
from rbmkit.io.containers import Blob
from rbmkit.io.dialect import Row
from rbmkit.io.grid import Grid, grid_of
from rbmkit.io.guards import check_size, check_width, parsing, require
from rbmkit.io.options import Expected, ReadOptions, hint, listed, quoted
from rbmkit.io.source import Log


def read_xlsx(blob: Blob, options: ReadOptions, expected: Expected | None, log: Log) -> Grid:
    spell = _spell_with_comma if options.decimal == "," else _spell
    name, values = _sheet(blob, options.key, formulas=True)
    formulas = [
        (line, column)
        for line, row in values.items()
        for column, value in enumerate(row)
        if (isinstance(value, str) and value.startswith("=")) or hasattr(value, "ref")
    ]
    if formulas:
        _, values = _sheet(blob, name, formulas=False)
        results = (values.get(line, ())[column : column + 1] for line, column in formulas)
        if all(result in ((), (None,)) for result in results):
            raise ValueError(
                f"row {formulas[0][0]} has a formula whose result is not stored. Open the file "
                "in a spreadsheet and save it again."
            )
    log.note(f"Read sheet {quoted(name)}.")
    used = sorted({i for row in values.values() for i, v in enumerate(row) if v is not None})
    if len(values) * len(used) > guards.MAX_SHEET_CELLS:
        raise _too_many_cells()
    table = {line: [row[i] if i < len(row) else None for i in used] for line, row in values.items()}
    rows = (Row(line, [spell(value) for value in row]) for line, row in table.items())
    grid = grid_of((row for row in rows if any(map(str.strip, row.cells))), options, expected, log)
    width = len(grid.columns)
    body = [table[line] for line in grid.lines]
    grid.stored = {
        column: {spell(row[column]) for row in body if isinstance(row[column], float)}
        for column in range(width)
    }
    grid.load_cells = lambda: pd.DataFrame(
        [row[:width] for row in body], columns=grid.header, dtype=object
    )
    return grid


def _sheet(blob: Blob, key: str | None, *, formulas: bool) -> tuple[str, dict[int, Any]]:
    """The name of the wanted sheet, and its rows that are not empty, by number."""
    openpyxl = require("openpyxl")
    with blob.open() as stream, warnings.catch_warnings(action="ignore"):
        with parsing("an xlsx workbook"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            filled = [
                name
                for name, sheet in sheets.items()
                if sheet.sheet_state == "visible" and next(_rows(sheet), None)
            ]
        if key is not None and key not in sheets:
            raise ValueError(f"it has no sheet {quoted(key)}; it holds {listed(sheets)}.")
        if key is None and not filled:
            raise ValueError("it holds no data.")
        if key is None and len(filled) > 1:
            raise ValueError(
                f"it holds several sheets: {listed(filled)}. Choose one, as in "
                f"{hint('key', filled[0])}."
            )
        name, rows, n_cells = filled[0] if key is None else key, {}, 0
        with parsing("an xlsx workbook"):
            for line, row in _rows(sheets[name]):
                rows[line] = row
                n_cells += len(row)
                if n_cells > guards.MAX_SHEET_CELLS:
                    break
    if n_cells > guards.MAX_SHEET_CELLS:
        raise _too_many_cells()
    return name, rows


def _rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # Some programs state the wrong extent, which would cut rows off.
    numbered = zip(range(1, 2**20 + 1), sheet.iter_rows(values_only=True), strict=False)
    return ((line, row) for line, row in numbered if any(value is not None for value in row))


def _too_many_cells() -> ValueError:
    return ValueError(f"the sheet has over {guards.MAX_SHEET_CELLS:,} cells. Save it as CSV.")


def _spell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def _spell_with_comma(value: object) -> str:
    return str(value).replace(".", ",") if isinstance(value, float) else _spell(value)


def read_parquet(blob: Blob) -> Grid:
    parquet = require("pyarrow.parquet")
    with blob.open() as stream:
        with parsing("a Parquet file"):
            file = parquet.ParquetFile(stream)
            about = file.metadata
            packed = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_width(about.num_columns)
        check_size(max(packed, about.num_rows * about.num_columns))
        with parsing("a Parquet file"):
            table = file.read(use_threads=False)
            table.validate(full=True)
            frame = table.to_pandas(use_threads=False)
    n_labels = 0
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        n_labels = frame.index.nlevels
        frame = frame.reset_index(allow_duplicates=True)
    grid = grid_of_frame(frame)
    grid.row_labels |= set(range(n_labels))
    return grid


def grid_of_frame(frame: pd.DataFrame, *, named: bool = True) -> Grid:
    if frame.empty:
        raise ValueError("it holds no data.")
    header = [str(name) for name in frame.columns] if named else None
    grid = Grid(header, [], np.arange(len(frame)) + 1, lambda: frame)
    for position, (name, column) in enumerate(frame.items()):
        kind = pd.api.types.infer_dtype(np.asarray(column.dropna()))
        if kind in ("mixed", "complex", "unknown-array"):
            raise ValueError(
                f"column {quoted(name)} holds lists or other compound values. Save the table "
                "with one plain value in each cell."
            )
        if kind in ("string", "bytes"):
            grid.text.add(position)
        numeric = kind in ("integer", "floating", "decimal", "mixed-integer-float")
        grid.columns.append(_numbers(column) if numeric else _strings(column))
    return grid


def _numbers(column: pd.Series) -> NDArray[Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return np.asarray(column)
    return np.asarray(column.astype(object).where(column.notna(), np.nan), dtype=float)


def _strings(column: pd.Series) -> NDArray[Any]:
    codes, distinct = pd.factorize(column)
    spelled: NDArray[Any] = np.array([*map(_spell, distinct), ""], dtype=object)[codes]
    return spelled
