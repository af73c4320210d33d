"""CSV, TSV and whitespace tables."""

import re
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.io.options import WHITESPACE, Expected, ReadOptions, hint
from rbmkit.io.source import Log
from rbmkit.io.table import numbers
from rbmkit.io.table.dialect import sniff
from rbmkit.io.table.layout import Grid, Rows, locate
from rbmkit.io.table.lines import Lines
from rbmkit.io.table.spellings import NUMBER_GAPS, kind_of

# In a smaller file every cell is read as text. In a larger one, pandas converts plain numbers.
FAST_FROM_CHARACTERS = 200_000
_EXCEL_SEPARATOR = re.compile(rb'"?sep=([^"\n])"?[,;\t ]*\n', re.IGNORECASE)
# Before 3.1, pandas' usual conversion is exact only up to 15 digits.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0", pd.__version__) else {}


def read_delimited(
    text: bytes,
    suffix: str,
    options: ReadOptions,
    expected: Expected | None,
    log: Log,
    path: Path | None = None,
) -> Grid:
    stated = _EXCEL_SEPARATOR.match(text)
    delimiter = options.delimiter or (stated and stated[1].decode())
    delimiter = delimiter or sniff(text, suffix, options).delimiter
    described = {"\t": "tabs", WHITESPACE: "spaces", ",": "commas"}.get(delimiter, repr(delimiter))
    log.note(f"Read as a table with cells separated by {described}.")
    lines = Lines(text, delimiter, path)
    rows = lines.rows
    rows.blank[0] |= bool(stated)
    if delimiter == "," and not (options.delimiter or options.decimal):
        _check_one_column_of_decimals(rows, log)
    header, body, width = locate(rows, options, expected, log)

    def parse(**settings: Any) -> pd.DataFrame:
        if rows.widths[body].max() > width:  # Separators at the ends of lines.
            settings.setdefault("usecols", range(width))
        return lines.parse(body, width, **settings)

    written = cache(lambda: parse(dtype=object, na_filter=False))
    grid = Grid(header, [], rows.lines[body], lambda: grid.named(written()), delimiter)
    if len(text) < FAST_FROM_CHARACTERS or not delimiter.isascii():
        grid.columns = list(written().to_numpy().T)
        return grid
    sample = [rows.cells(index)[:width] for index in body[: rows.n_sampled]]
    decimal, grid.marks, gaps = _plain_columns(sample, delimiter, options)
    is_wide = width > 1_000  # Gaps column by column then cost more than reading text again.
    is_long = any(re.search(r"[\d.,]{17}", " ".join(cells)) for cells in sample[:9])
    frame = parse(
        decimal=decimal,
        na_values=list(set().union(*gaps.values())) if is_wide else gaps,
        **(_EXACT if is_long else {}),
    )
    surprises = []
    for position, column in frame.items():
        values = column.array if isinstance(column.dtype, pd.StringDtype) else column.to_numpy()
        grid.columns.append(values)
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
        for position, cells in parse(dtype=object, na_filter=False, usecols=surprises).items():
            grid.columns[position] = cells.to_numpy()
    return grid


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


def _check_one_column_of_decimals(rows: Rows, log: Log) -> None:
    """Refuses to choose between one column of 1,5 and two columns of whole numbers."""
    if rows.widths.max() > 2:
        return
    head = [rows[index] for index in np.flatnonzero(~rows.blank)[: rows.n_sampled]]
    body = dropwhile(lambda row: len(row.cells) == 1 and kind_of(row.cells[0]) == "word", head)
    texts = {row.line: ",".join(row.cells) for row in body}
    pairs = {line: text for line, text in texts.items() if "," in text}
    if len(head) < 2 or not all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts.values()):
        return
    for line, text in list(pairs.items())[:1]:
        if len(head[0].cells) == 1 or any(re.search(r"^-0,|,0\d", t) for t in pairs.values()):
            raise ValueError(
                f"line {line}: {text} may be one number or two. Pass {hint('decimal', ',')} for "
                f"one, or {hint('delimiter', ',')} for two."
            )
        if not set(pairs.values()) <= {"0,0", "0,1", "1,0", "1,1"}:
            log.warn(
                f"Assumed that {text} on line {line} is two numbers; for one, pass "
                f"{hint('decimal', ',')}."
            )
