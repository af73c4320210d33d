"""The rectangle of a table: its rows without titles, totals and notes."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io.dialect import Row
from rbmkit.io.header import HEAD_ROWS, Start, find_start, is_units
from rbmkit.io.numbers import parse
from rbmkit.io.options import Expected, ReadOptions, hint, listed, quoted
from rbmkit.io.source import Log
from rbmkit.io.spellings import kind_of

_TOTAL = re.compile(
    r"(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|gesamt|mean|average):?", re.IGNORECASE
)
_NOTE = re.compile(
    r"[#*†©] |\*\w|```|(?:sources?|notes?|generated|exported)\b.*[: ]", re.IGNORECASE
)


@dataclass
class Grid:
    """A table's columns: each an array of strings, or of numbers where those were sure."""

    header: list[str] | None
    columns: list[NDArray[Any]]
    lines: NDArray[np.int64]
    load_cells: Callable[[], pd.DataFrame]
    delimiter: str | None = None
    # Decimal marks seen in the columns that are numbers already.
    marks: set[str] = field(default_factory=set)
    # Columns that the file itself declares to be text, or labels of the rows.
    text: set[int] = field(default_factory=set)
    row_labels: set[int] = field(default_factory=set)
    # In a sheet, each column's cells that are stored as fractions: their decimal mark is ours.
    stored: dict[int, set[str]] = field(default_factory=dict)

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"


def grid_of(rows: Iterable[Row], options: ReadOptions, expected: Expected | None, log: Log) -> Grid:
    skipped = set(options.skip)
    kept = [row for row in rows if row.line not in skipped]
    start = find_start(head_of(kept, options), options, expected)
    report_start(start, kept, log)
    body = _without_asides(kept[start.body :], start, log)
    if not body:
        raise ValueError(
            f"it has column names but no rows. If line {kept[start.body - 1].line} is data, pass "
            f"{hint('header', False)}."
        )
    _report_blanks(kept[start.body :], body[-1].line, skipped, log)
    cells = np.empty((len(body), start.width), dtype=object)
    for index, row in enumerate(body):
        cells[index] = _squared(row, start)
    return Grid(
        start.header,
        list(cells.T),
        np.array([row.line for row in body]),
        lambda: pd.DataFrame(cells, columns=start.header, dtype=object),
    )


def head_of(rows: Iterable[Row], options: ReadOptions) -> list[Row]:
    head: list[Row] = []
    for row in rows:
        if len(head) >= HEAD_ROWS + (options.header or 0):
            break
        head.append(row)
    return head


def report_start(start: Start, rows: list[Row], log: Log) -> None:
    _report_skipped(start.above, "above the table", log)
    if start.is_guess:
        _report_guess(start, rows, log)
    elif start.header is None:
        log.note(
            f"Found no column names; if the first row holds them, pass {hint('header', True)}."
        )
    else:
        line = rows[start.body - 1].line
        worded = any(kind_of(cell) == "word" for cell in start.header)
        (log.note if worded else log.warn)(
            f"Took line {line} as column names; if it is data, pass {hint('header', False)}."
        )


def _report_guess(start: Start, rows: list[Row], log: Log) -> None:
    is_named = start.header is not None
    first, *below = rows[start.body - is_named :]
    line = f"line {first.line} ({quoted(', '.join(first.cells))})"
    if not is_named:
        log.warn(f"Assumed that {line} is data; for column names, pass {hint('header', True)}.")
        return
    title = f"; for a title, {hint('header', below[0].line)}" if below and start.width == 1 else ""
    log.warn(
        f"Assumed that {line} names the columns; for data, pass {hint('header', False)}{title}."
    )


def is_total(row: Row) -> bool:
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    return bool(_TOTAL.fullmatch(filled[0])) and all(kind_of(cell) != "word" for cell in filled[1:])


def is_note(row: Row, width: int, *, after_blank: bool) -> bool:
    """A remark under the table. A last row that was merely cut short is not one."""
    first = row.cells[0].strip()
    alone = not any(map(str.strip, row.cells[1:]))
    if width == 1 or kind_of(first) != "word" or not (alone or len(row.cells) < width):
        return first == "```"
    return bool(_NOTE.match(first)) or (alone and len(first.split()) > (1 if after_blank else 3))


def _without_asides(rows: list[Row], start: Start, log: Log) -> list[Row]:
    if start.header is not None and len(rows) > 1 and start.width > 1 and is_units(rows[0]):
        _report_skipped(rows[:1], "as units", log)
        rows = rows[1:]
    end = len(rows)
    while end > 1:
        row = rows[end - 1]
        after_blank = end < len(rows) or row.line > rows[end - 2].line + 1
        if not (is_note(row, start.width, after_blank=after_blank) or _sums_up(rows, end - 1)):
            break
        end -= 1
    _report_skipped(rows[end:], "under the table", log)
    body: list[Row] = []
    asides: list[Row] = []
    worded = start.width > 1 and any(kind_of(cell) == "word" for cell in start.header or ())
    for row in rows[:end]:
        comment = len(row.cells) != start.width and row.cells[0].startswith("#")
        comment = comment and row.cells[0][:2] in ("#", "# ", "##")
        (asides if comment or (worded and row.cells == start.header) else body).append(row)
    _report_skipped(asides, "as a comment or a repeat of the header", log)
    return body


def _sums_up(rows: list[Row], index: int) -> bool:
    """Whether a row is totals, not an example whose category happens to be "average"."""
    row = rows[index]
    if not is_total(row):
        return False
    column = next(i for i, cell in enumerate(row.cells) if cell.strip())
    label = row.cells[column : column + 1]
    if any(above.cells[column : column + 1] == label for above in rows[:index]):
        return False
    if label[0].strip().lower().startswith(("mean", "average")):
        return any(_is_mean(rows, index, other) for other in range(len(row.cells)))
    return any(kind_of(cell) == "number" for cell in row.cells)


def _is_mean(rows: list[Row], index: int, column: int) -> bool:
    def value(row: Row) -> float | None:
        number = parse(row.cells[column].strip()) if column < len(row.cells) else None
        return None if number is None else min(number.values.values(), key=abs)

    above = [x for row in rows[:index] if not is_total(row) and (x := value(row)) is not None]
    stated = value(rows[index])
    return (
        bool(above)
        and stated is not None
        and math.isclose(sum(above) / len(above), stated, rel_tol=0.01)
    )


def _squared(row: Row, start: Start) -> list[str]:
    cells, width = row.cells, start.width
    if len(cells) > width and not any(map(str.strip, cells[width:])) and start.header:
        return cells[:width]
    if len(cells) != width:
        raise ValueError(
            f"line {row.line} has {len(cells)} cells where the table has {width}. Mend it or pass "
            f"{hint('skip', [row.line])}; if the cells are split wrongly, name the separator, as "
            f"in {hint('delimiter', ';')}."
        )
    return cells


def _report_blanks(rows: list[Row], last: int, skipped: set[int], log: Log) -> None:
    """A blank row may have been meant as a row of gaps, and results would then be a row short."""
    blank = [
        line
        for row, below in pairwise(rows)
        if row.line + 1 < below.line <= last
        for line in range(row.line + 1 + "".join(row.cells).count("\n"), below.line)
        if line not in skipped
    ]
    if blank:
        log.warn(f"Skipped blank rows inside the table: {len(blank):,}, from line {blank[0]}.")


def _report_skipped(rows: list[Row], why: str, log: Log) -> None:
    texts = [" ".join(filter(None, map(str.strip, row.cells))) for row in rows]
    if len(rows) == 1:
        log.warn(f"Skipped line {rows[0].line} {why}: {quoted(texts[0])}.")
    elif rows:
        log.warn(f"Skipped {len(rows)} lines {why}, from line {rows[0].line}: {listed(texts, 3)}.")
