"""CSV, TSV and whitespace tables: pandas' C parser when a file is regular, else cell by cell."""

import io
import re
import warnings
from itertools import islice

import numpy as np
import pandas as pd

from rbmkit.io import dialect, numbers
from rbmkit.io.dialect import Row
from rbmkit.io.grid import (
    Grid,
    grid_of,
    head_of,
    is_note,
    is_total,
    report_start,
)
from rbmkit.io.header import Start, find_start, is_units
from rbmkit.io.options import WHITESPACE, Expected, ReadOptions
from rbmkit.io.source import Log
from rbmkit.io.spellings import NUMBER_GAPS, kind_of

FAST_FROM_CHARACTERS = 200_000
_ZERO_PADDED = re.compile(r"0\d+")
# pandas' quick conversion is exact only up to 15 digits.
_LONG_NUMBER = re.compile(r"[\d.,]{17}")


def read_delimited(
    text: str, suffix: str, options: ReadOptions, expected: Expected | None, log: Log
) -> Grid:
    text, declared = dialect.without_separator_line(text)
    delimiter = options.delimiter or declared or dialect.sniff(text, suffix, options).delimiter
    log.note(f"Read as a table with cells separated by {dialect.describe(delimiter)}.")
    head = head_of(dialect.split(text, delimiter), options)
    if delimiter == ",":
        dialect.check_one_column_of_decimals(head, options, log)

    def carefully(log: Log) -> Grid:
        grid = grid_of(dialect.split(text, delimiter), options, expected, log)
        grid.delimiter = delimiter
        return grid

    if len(text) >= FAST_FROM_CHARACTERS and not options.skip:
        start = find_start(head, options, expected)
        grid = _quickly(text, delimiter, start, head[start.body :], options)
        if grid is not None:
            report_start(start, head, log)
            grid.load_cells = lambda: carefully(Log()).load_cells()
            return grid
    return carefully(log)


def _quickly(
    text: str, delimiter: str, start: Start, sample: list[Row], options: ReadOptions
) -> Grid | None:
    """Reads a table that has one full row on each line. Gives None on any surprise."""
    if not sample or any(len(row.cells) != start.width for row in sample) or is_units(sample[0]):
        return None
    spelled = [set(map(str.strip, cells)) for cells in zip(*(r.cells for r in sample), strict=True)]
    wordy = {
        column
        for column, cells in enumerate(spelled)
        if not any(kind_of(cell) == "number" for cell in cells) or not all(map(_is_bare, cells))
    }
    bare = {cell for column, cells in enumerate(spelled) if column not in wordy for cell in cells}
    marks = numbers.proven_marks(map(numbers.parse, bare))
    decimal = options.decimal or ("," if marks == {","} else ".")
    if len(wordy) == start.width or decimal == delimiter or not delimiter.isascii():
        return None
    offset = sum(map(len, islice(dialect.lines_of(text), sample[0].line - 1)))
    body = text[offset:].encode().rstrip(b"\n")
    if b"\0" in body or (b'"' in body and _has_odd_quotes(body, delimiter)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = pd.read_csv(
                io.BytesIO(body),
                sep=r"\s+" if delimiter == WHITESPACE else delimiter,
                header=None,
                decimal=decimal,
                dtype=dict.fromkeys(wordy, object) or None,
                skipinitialspace=True,
                keep_default_na=False,
                na_values={c: NUMBER_GAPS for c in range(start.width) if c not in wordy},
                float_precision="round_trip" if any(map(_LONG_NUMBER.search, bare)) else None,
            )
    except (ValueError, OverflowError):
        return None
    if frame.shape != (body.count(b"\n") + 1, start.width):
        return None
    columns = [frame[column].to_numpy() for column in frame]
    kinds = {values.dtype.kind for column, values in enumerate(columns) if column not in wordy}
    settled = bool(options.decimal or marks) or delimiter == ","
    if not kinds <= ({"i", "f"} if settled or b"." not in body else {"i"}):
        return None
    if not _is_whole(body, delimiter, frame, wordy):
        return None
    lines = np.arange(len(frame)) + sample[0].line
    return Grid(start.header, columns, lines, pd.DataFrame, delimiter, marks)


def _has_odd_quotes(body: bytes, delimiter: str) -> bool:
    """Whether some quote does not enclose a whole cell, which pandas would let pass."""
    edge = re.escape(delimiter)
    enclosed = rf'"(?<![^{edge}\n ]")(?:[^"\n]+|"")*+"(?![^{edge}\n])'
    return b'"' in re.sub(enclosed.encode(), b"", body)


def _is_bare(cell: str) -> bool:
    """Whether pandas reads this cell as we would. Codes such as 007 must stay text."""
    if kind_of(cell) == "gap":
        return cell in NUMBER_GAPS
    return bool(numbers.PLAIN.fullmatch(cell.replace(",", "."))) and not _ZERO_PADDED.fullmatch(
        cell
    )


def _is_whole(body: bytes, delimiter: str, frame: pd.DataFrame, wordy: set[int]) -> bool:
    """Whether pandas padded no short row, and took in no blank row, totals or note."""
    n_rows, width = frame.shape
    if delimiter == WHITESPACE:
        last = frame[width - 1]
        if last.isna().any() or (width - 1 in wordy and (last == "").any()):
            return False
    else:
        quoted = sum("".join(frame[column].fillna("")).count(delimiter) for column in wordy)
        if body.count(delimiter.encode()) - quoted != n_rows * (width - 1):
            return False
    blank = np.ones(n_rows, dtype=bool)
    for column in frame:
        blank &= (
            frame[column].str.strip() == "" if column in wordy else frame[column].isna()
        ).values
        if not blank.any():
            break
    ending = list(dialect.split(body[body.rfind(b"\n") + 1 :].decode(), delimiter, strict=False))
    if blank.any() or not ending:
        return False
    return not (is_total(ending[0]) or is_note(ending[0], width, after_blank=True))
