"""Finding where a table starts, and whether its first row names the columns."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from rbmkit.io.dialect import Row, usual_width
from rbmkit.io.guards import check_width
from rbmkit.io.numbers import PLAIN
from rbmkit.io.options import Expected, ReadOptions, hint, quoted
from rbmkit.io.spellings import NUMBER_GAPS, kind_of, tidy

HEAD_ROWS = 100
# Enough columns to judge a header by.
_SAMPLE_COLUMNS = 200
# A header is called a guess if a row of data would pass for one this often.
_DOUBT = 0.01
_UNIT = re.compile(
    r"\(.*\)|\[.*\]|[%$€£]|-+|°[CF]|(?:[kcmµnd]?(?:g|m|s|L|l|mol|Pa|Hz)[²³23]?/?){1,2}|mmHg"
    r"|units?|years?|days?|min|USD|EUR"
)


class Start(NamedTuple):
    header: list[str] | None
    width: int
    above: list[Row]  # Titles and the like.
    body: int  # The index of the first row after the header.
    is_guess: bool = False  # Whether the rows gave little to tell names from data by.


def find_start(head: list[Row], options: ReadOptions, expected: Expected | None) -> Start:
    """Judges a table by its first rows."""
    if not head:
        raise ValueError("it holds no data.")
    check_width(max(len(row.cells) for row in head))
    if options.header is not None and not isinstance(options.header, bool):
        index = next((i for i, row in enumerate(head) if row.line == options.header), None)
        if index is None:
            raise ValueError(f"line {options.header}, given as the header, is blank or absent.")
        return _with_header(head, index)
    named = None if options.header is False else _row_of_names(head, expected)
    if named is not None:
        return _with_header(head, named)

    width = usual_width([len(row.cells) for row in head])
    first = next(i for i, row in enumerate(head) if len(row.cells) == width)
    is_guess = False
    if options.header is not False:
        typed = _typed_columns([row for row in head[first + 1 :] if len(row.cells) == width])
        index = _after_title_block(head, width) or _fullest_row(head, width, typed)
        body = [row for row in head[index + 1 :] if len(row.cells) == width]
        is_named = options.header or _names_columns(_fitted(head[index], width, body), body)
        is_guess = not options.header and _is_guess(body, width, is_named=is_named)
        if is_named:
            return _with_header(head, index)._replace(is_guess=is_guess)
    titles = 0
    while titles < len(head) - 1 and _is_plain_title(head[titles], width):
        titles += 1
    return Start(None, width, head[:titles], titles, is_guess)


def _is_guess(body: list[Row], width: int, *, is_named: bool) -> bool:
    """Words stand out above numbers. Above other words, they only do if those words repeat."""
    if _typed_columns(body):
        return width == 1 and not is_named
    if width == 1 or len(body) < 10:
        return True
    # The share of cells seen once estimates the chance that another is new (Good and Turing).
    columns = zip(*(row.cells[:_SAMPLE_COLUMNS] for row in body), strict=True)
    once = (list(Counter(cells).values()).count(1) for cells in columns)
    return is_named and math.prod(n / len(body) for n in once) > _DOUBT


def is_units(row: Row) -> bool:
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    kinds = set(map(kind_of, filled))
    # Dashes alone are units only beside blanks; a row of nothing else is a row of gaps.
    marked = "word" in kinds or len(filled) < len(row.cells)
    return marked and "number" not in kinds and all(map(_UNIT.fullmatch, filled))


def _with_header(head: list[Row], index: int) -> Start:
    body = head[index + 1 :]
    width = usual_width([len(row.cells) for row in body or [head[index]]])
    cells = _fitted(head[index], width, [row for row in body if len(row.cells) == width]).cells
    return Start(cells, len(cells), head[:index], index + 1)


def _fitted(row: Row, width: int, body: list[Row]) -> Row:
    """A header in line with the rows below it, for the writers known to leave it out of line."""
    cells = list(row.cells)
    if cells[0].strip() == "#" and len(cells) == width + 1:  # numpy.savetxt
        del cells[0]
    elif cells[0].startswith("# ") and not cells[0].startswith("# of "):
        cells[0] = cells[0][2:]
    if len(cells) == width - 1 and len(body) > 1 and width > 2:
        labels = [below.cells[0] for below in body]
        counted = labels == [str(i + 1) for i in range(len(labels))]
        worded = len(set(labels)) == len(labels) and all(kind_of(x) == "word" for x in labels)
        if any(below.cells[-1].strip() for below in body) and (counted or worded):
            cells.insert(0, "")  # R gives its row names no heading.
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    return Row(row.line, cells)


def _row_of_names(head: list[Row], expected: Expected | None) -> int | None:
    """The first row that holds most of a model's column names."""
    if expected is None or expected.names is None:
        return None
    names = {tidy(name).casefold() for name in expected.names}
    needed = len(names) if all(map(PLAIN.fullmatch, names)) else len(names) // 2 + 1
    for index, row in enumerate(head):
        if len(names.intersection(tidy(cell).casefold() for cell in row.cells)) >= needed:
            return index
    return None


def _typed_columns(rows: list[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates, over which a word stands out."""
    typed = []
    for column, cells in enumerate(
        zip(*(row.cells[:_SAMPLE_COLUMNS] for row in rows), strict=True)
    ):
        kinds = Counter(map(kind_of, cells))
        if kinds["number"] + kinds["date"] >= max(kinds["word"], 1):
            typed.append(column)
    return typed


def _after_title_block(head: list[Row], width: int) -> int | None:
    """A full row of words that appear nowhere below, set off by a blank line from a title."""
    for index, (above, row) in enumerate(pairwise(head[:6]), start=1):
        if not any(kind_of(cell) == "word" for cell in above.cells):
            break
        if row.line > above.line + 1 + "".join(above.cells).count("\n"):
            below = {cell for other in head[index + 1 :] for cell in other.cells}
            worded = all(kind_of(cell) == "word" for cell in row.cells) and not is_units(row)
            fresh = bool(below) and below.isdisjoint(row.cells)
            return index if len(row.cells) == width and worded and fresh else None
    return None


def _fullest_row(head: list[Row], width: int, typed: list[int]) -> int:
    """The row, down to the first that is plainly data, that has the most names."""
    best, most, settled = 0, 0, False
    for index, row in enumerate(head):
        if _is_title(row, width) and index < len(head) - 1:
            continue
        filled = [tidy(cell) for cell in row.cells if cell.strip()]
        kinds = Counter(kind_of(row.cells[column]) for column in typed if column < len(row.cells))
        values = kinds["number"] + kinds["date"]
        crowded = len(filled) > width / 2 or (not row.cells[0] and len(filled) == width - 1)
        is_data = values > len(typed) / 2 and (crowded or kind_of(filled[0]) != "word")
        # At equal counts, a row of the table's width beats a title that happens to have commas.
        names = 2 * len(set(filled)) + (len(row.cells) == width)
        if names > most and (not settled or kinds["word"] > values):
            best, most = index, names
        settled |= crowded and len(row.cells) >= width - 1
        if is_data or (crowded and not typed and (len(row.cells) == width or width > 2)):
            break
    return best


def _is_title(row: Row, width: int) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    if all(kind_of(cell) in ("number", "gap") for cell in filled):
        return False
    if row.cells[0].startswith(("#", "```")) and len(row.cells) != width:
        return not (row.cells[0] == "#" and len(row.cells) == width + 1)
    if len(row.cells) == width:
        return len(filled) == 1 < width and row.cells[0] == filled[0] and " " in filled[0].strip()
    return len(row.cells) == 1 or (len(row.cells) <= width / 2 and kind_of(filled[0]) == "word")


def _is_plain_title(row: Row, width: int) -> bool:
    """With no header below it, a short line of several cells is more likely a broken row."""
    return _is_title(row, width) and (len(row.cells) in (1, width) or row.cells[0][:1] == "#")


def _names_columns(row: Row, body: list[Row]) -> bool:
    """Whether a row is a header. Raises where the file cannot tell."""
    cells = [tidy(cell) for cell in row.cells[:_SAMPLE_COLUMNS]]
    if not body:
        return all(kind_of(cell) == "word" for cell in cells if cell)
    if len(row.cells) != len(body[0].cells):
        return not any(kind_of(cell) == "number" for cell in cells)
    typed = _typed_columns(body)
    kinds = Counter(kind_of(cells[column]) for column in typed)
    values = kinds["number"] + kinds["date"]
    verdict: bool | None
    if kinds["word"] > values:
        verdict = True
    elif values:
        verdict = _numbers_name_columns(cells, body, typed, has_words=kinds["word"] > 0)
    elif any(cells[column] in (*NUMBER_GAPS, "nan") for column in typed if cells[column]):
        verdict = False
    else:
        repeats = sum(
            not (cell or column == 0) or any(tidy(below.cells[column]) == cell for below in body)
            for column, cell in enumerate(cells)
            if cell or any(below.cells[column].strip() for below in body)
        )
        verdict = True if not repeats else False if repeats >= len(cells) / 2 else None
    if verdict is None:
        raise ValueError(
            f"line {row.line} ({quoted(', '.join(cells))}) may be column names or data. Pass "
            f"{hint('header', False)}, or the line of the names, as in {hint('header', row.line)}."
        )
    return verdict


def _numbers_name_columns(
    cells: list[str], body: list[Row], typed: list[int], *, has_words: bool
) -> bool | None:
    """Headers such as 0, 1, 2 or 2019, 2020 rise from left to right, unlike the rows below."""
    if all(kind_of(cells[column]) != "number" for column in typed) and len(typed) > 1:
        dated = [column for column in typed if kind_of(cells[column]) == "date"]
        if all(kind_of(body[0].cells[column]) == "number" for column in dated):
            return True
    columns = [column for column in typed if PLAIN.fullmatch(cells[column])]
    first = _floats(cells, columns)
    if len(first) < 2 or not _rises(first):
        return None if has_words else False
    if has_words or _is_pandas_header(cells, body):
        return True
    rows = [_floats(row.cells, columns) for row in body]
    below = [value for row in rows for value in row]
    counting = all(cells[column].isdigit() for column in columns) and (
        {b - a for a, b in pairwise(first)} == {1} and (first[0] <= 1 or 1800 < first[0] < 2100)
    )
    whole = not any("." in row.cells[column] for row in body for column in columns)
    apart = len(body) >= 5 and bool(below) and first[-1] > max(below) and len(first) > 2
    if counting and first[0] > 1 and not any(1800 < value < 2100 for value in below):
        return True
    if counting and first[0] != 1 and (apart or (not whole and len(first) > 2)):
        return True
    if all(map(_rises, rows[:3])):
        return False
    if len(first) >= 10:
        return True
    return None if counting and (len(first) > 2 or not whole or first[0] > 1) else False


def _is_pandas_header(cells: list[str], body: list[Row]) -> bool:
    """A blank over the index, then 0, 1, 2."""
    index = {
        row.cells[0] for row in body if row.cells[0].isdigit() or kind_of(row.cells[0]) == "word"
    }
    return cells == ["", *map(str, range(len(cells) - 1))] and len(index) == len(body)


def _floats(cells: list[str], columns: list[int]) -> list[float]:
    return [float(cells[column]) for column in columns if PLAIN.fullmatch(cells[column].strip())]


def _rises(values: list[float]) -> bool:
    return all(a < b for a, b in pairwise(values))
