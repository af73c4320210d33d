"""Splitting text into rows of cells, and finding the delimiter that does it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from rbmkit.io.options import WHITESPACE, ReadOptions, hint
from rbmkit.io.source import Log
from rbmkit.io.spellings import kind_of

_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_SAMPLE_ROWS = 60
_SAMPLE_CELLS = 40
_SAMPLE_CHARACTERS = 65_536


class Row(NamedTuple):
    line: int
    cells: list[str]


class Fit(NamedTuple):
    """How well a delimiter splits the first rows."""

    delimiter: str
    width: int
    regular: float  # The share of rows that have the usual width.
    numeric: float  # The share of filled cells that are numbers.
    words: float  # The mean number of words in a cell.


def lines_of(text: str) -> Iterator[str]:
    """Lines with their ends. Unlike `splitlines` it is lazy, and breaks at line feeds alone."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def split(text: str, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank, each with the number of its first line."""
    lines = lines_of(text)
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif '"' in text:
        # Stray spaces after a closing quote would be an error to a strict reader.
        edge = re.escape(delimiter)
        padded = re.compile(rf'((?:^|(?<={edge})) *"(?:[^"]|"")*+") *(?={edge}|$)')
        lines = (padded.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"line {line} has a quotation mark that is not closed where its cell ends, or a "
                f"very long cell ({error}). Mend the line; inside quotes, write a quote twice."
            ) from None


def without_separator_line(text: str) -> tuple[str, str | None]:
    """Blanks Excel's ``sep=;`` line, which keeps the line numbers, and returns its delimiter."""
    match = _EXCEL_SEPARATOR.match(text)
    if match is None or match[1] == '"':
        return text, None
    return text[match.end() - 1 :], match[1]


def sniff(text: str, suffix: str, options: ReadOptions) -> Fit:
    """The delimiter that gives the most regular table."""
    fits = {delimiter: _fit(text, delimiter, options) for delimiter in _CANDIDATES}
    spaces = fits.pop(WHITESPACE)
    if options.decimal == "," and '"' not in text and not re.search(r"[^\d\s],|,[^\d\s]", text):
        del fits[","]
    elif not re.search(r"\D,|,\D", text[:_SAMPLE_CHARACTERS]) and any(
        fit.width > 1 and fit.regular >= fits[","].regular
        for delimiter, fit in fits.items()
        if delimiter != ","
    ):
        del fits[","]  # Every comma stands between digits, and something else splits as well.
    splitting = [fit for fit in fits.values() if fit.width > 1]
    best = max(splitting, key=lambda fit: (fit.regular, fit.numeric), default=None)
    if best is None:
        # In a file named as CSV, spaces are more often inside the cells of a single column.
        convincing = spaces.regular >= 0.7 and (spaces.numeric > 0.15 or '"' in text)
        if spaces.width > 1 and (convincing or suffix not in (".csv", ".tsv")):
            return spaces
        # One column. A comma in some row will show as a ragged row, unless it is a decimal one.
        return fits.get(",", fits["\t"])
    aligned = best.delimiter == "\t" and spaces.regular > best.regular and spaces.width > 1
    decimal_commas = spaces.regular >= best.regular and spaces.numeric > max(best.numeric, 0.8)
    return spaces if spaces.width > 1 and (aligned or decimal_commas) else best


def describe(delimiter: str) -> str:
    return {"\t": "tabs", WHITESPACE: "spaces", ",": "commas"}.get(delimiter, repr(delimiter))


def check_one_column_of_decimals(rows: list[Row], options: ReadOptions, log: Log) -> None:
    """Refuses to choose between one column of 1,5 and two columns of whole numbers."""
    if options.delimiter or options.decimal or len(rows) < 2:
        return
    body = list(
        dropwhile(lambda row: len(row.cells) == 1 and kind_of(row.cells[0]) == "word", rows)
    )
    lines = {row.line: ",".join(row.cells) for row in body}
    pairs = [(line, text) for line, text in lines.items() if "," in text]
    if pairs and all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in lines.values()):
        fractions = any(re.search(r"^-0,|,0\d", text) for _, text in pairs)
        if len(rows[0].cells) == 1 or fractions:
            raise ValueError(
                f"line {pairs[0][0]}: {pairs[0][1]} may be one number or two. Pass "
                f"{hint('decimal', ',')} for one, or {hint('delimiter', ',')} for two."
            )
        if not all(re.fullmatch("[01],[01]", text) for _, text in pairs):
            log.warn(
                f"Assumed that {pairs[0][1]} on line {pairs[0][0]} is two numbers; for one, pass "
                f"{hint('decimal', ',')}."
            )


def _fit(text: str, delimiter: str, options: ReadOptions) -> Fit:
    first = options.header or 1
    wanted = (
        row.cells
        for row in split(text, delimiter, strict=False)
        if row.line >= first and row.line not in options.skip
    )
    rows = list(islice(wanted, _SAMPLE_ROWS))
    rows = [row for row in rows if not (row[0] + " ").startswith(("# ", "##", "```"))] or rows
    if not rows:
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


def usual_width(widths: list[int]) -> int:
    """The width that accounts for most cells, so that titles cannot outvote a short table."""
    counts = Counter(widths)
    repeated = [width for width, count in counts.items() if count > 1 and width > 1]
    if repeated and counts[1] < 3 * max(counts[width] for width in repeated):
        return max(repeated, key=lambda width: counts[width] * width)
    return max(counts, key=lambda width: (counts[width], width))
