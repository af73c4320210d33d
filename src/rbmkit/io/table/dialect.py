"""What separates the cells of a text, and how well it does so."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from rbmkit.io.options import WHITESPACE, ReadOptions
from rbmkit.io.table.header import usual_width
from rbmkit.io.table.spellings import kind_of

_SAMPLE_LINES, _SAMPLE_CELLS, _SAMPLE_CHARACTERS = 60, 40, 8_192


class Fit(NamedTuple):
    """How a delimiter splits the first lines."""

    delimiter: str
    width: int
    regular: float  # The share of rows that have the usual width.
    numeric: float  # The share of filled cells that are numbers.
    words: float  # The mean number of words in a cell.


def sniff(text: bytes, suffix: str, options: ReadOptions) -> Fit:
    """CleverCSV's choice among the marks that split most lines; white space if there is none."""
    lines = _sample(text, options)
    spaces = _fit(lines, WHITESPACE)
    fits = {mark: _fit(lines, mark) for mark in ",\t;|" if any(mark in line for line in lines)}
    fits = {mark: fit for mark, fit in fits.items() if fit.width > 1}
    if options.decimal == "," and not re.search(r'"|[^\d\s],|,[^\d\s]', "".join(lines)):
        fits.pop(",", None)
    if not fits:
        # In a file named as CSV, spaces are more often inside the cells of a single column.
        is_plain = spaces.regular >= 0.7 and (spaces.numeric > 0.15 or b'"' in text)
        if spaces.width > 1 and (is_plain or suffix not in (".csv", ".tsv")):
            return spaces
        return _fit(lines, "\t" if options.decimal == "," else ",")
    best = next(iter(fits.values()))
    if len(fits) > 1:
        from clevercsv import Detector  # It is slow to import.

        few = lines[: max(3, _SAMPLE_CHARACTERS // len(lines[-1]))]
        found = Detector().detect("".join(few), delimiters=list(fits), method="consistency")
        best = fits.get(found.delimiter if found else "", best)
    # CleverCSV has no notion of a run of white space, which aligns columns or parts 1,5 from 2,5.
    aligns = best.delimiter == "\t" and spaces.regular > best.regular
    parts_numbers = spaces.regular >= best.regular and spaces.numeric > max(best.numeric, 0.8)
    return spaces if spaces.width > 1 and (aligns or parts_numbers) else best


def _sample(text: bytes, options: ReadOptions) -> list[str]:
    wanted = (
        line.decode()
        for number, line in enumerate(io.BytesIO(text), start=1)
        if number >= (options.header or 1) and number not in options.skip and line.strip()
    )
    lines = list(islice(wanted, 1))
    lines += islice(wanted, _SAMPLE_LINES if len("".join(lines)) < _SAMPLE_CHARACTERS else 8)
    return [line for line in lines if not re.match(r"#[ #\n]|```", line)] or lines


def _fit(lines: list[str], delimiter: str) -> Fit:
    if delimiter == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # A cell too long to be one.
        rows = []
    if not any(rows):
        return Fit(delimiter, 0, 0.0, 0.0, 0.0)
    width = usual_width([len(row) for row in rows])
    cells = [cell for row in rows for cell in row[:_SAMPLE_CELLS]]
    kinds = Counter(map(kind_of, cells))
    return Fit(
        delimiter,
        width,
        regular=sum(len(row) == width for row in rows) / len(rows),
        numeric=kinds["number"] / max(len(cells) - kinds["gap"], 1),
        words=sum(len(cell.split()) for cell in cells) / len(cells),
    )
