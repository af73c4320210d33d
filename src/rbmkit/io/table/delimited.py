"""CSV, TSV and whitespace tables."""

import re
from functools import cache, partial
from pathlib import Path

from rbmkit.io.options import WHITESPACE, Expected, ReadOptions
from rbmkit.io.source import Log
from rbmkit.io.table import doubts, large
from rbmkit.io.table.dialect import sniff
from rbmkit.io.table.layout import Grid, locate
from rbmkit.io.table.lines import Lines

# In a smaller file every cell is read as text. In a larger one, pandas converts plain numbers.
FAST_FROM_CHARACTERS = 200_000
_EXCEL_SEPARATOR = re.compile(rb'"?sep=([^"\n])"?[,;\t ]*\n', re.IGNORECASE)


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
        doubts.check_one_column_of_decimals(rows, log)
    header, body, width = locate(rows, options, expected, log)
    parse = partial(lines.parse, body, width)
    written = cache(lambda: parse(dtype=object, na_filter=False))
    grid = Grid(header, [], rows.lines[body], lambda: grid.named(written()), delimiter)
    if len(text) < FAST_FROM_CHARACTERS or not delimiter.isascii():
        grid.columns = list(written().to_numpy().T)
    else:
        grid.columns, grid.marks = large.read_columns(lines, body, width, options)
    return grid
