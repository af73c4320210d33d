"""What a single cell of text may be: a gap, a date, a word or a formula."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from rbmkit.io.table.numbers import is_number

_SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV")
_ALWAYS = ("", "N/A", "N.A.", "NaN", "-NaN", "<NA>", "NaT", "NULL", "\\N", "?", *_SHEET_ERRORS)
_AMONG_NUMBERS = ("NA", "None", "nil", "missing", "unknown", "-", "--", "---", "–", "—", ".", "..")
NUMBER_GAPS = (*_ALWAYS, *_AMONG_NUMBERS)
_FOLDED_ALWAYS = frozenset(word.casefold() for word in _ALWAYS) - {"nat"}
_FOLDED_GAPS = frozenset(word.casefold() for word in NUMBER_GAPS)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d)?"
_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|(?:19|20)\d\d-[01]\d"
    rf"|\d\d?\.?[ -]?{_MONTH}[ -]?\d{{2,4}}|{_MONTH}[ -](?:\d\d?,? )?\d{{2,4}})"
)
_DATE = re.compile(rf"{_DAY}(?:(?:T|,? ){_TIME})?|{_TIME}", re.IGNORECASE)
# Text that already starts with apostrophes gains one more, so that the escape can be undone.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_INVISIBLE = {0: None, 0xFEFF: None, 0x200B: None, 0xA0: " ", 0x202F: " "}

Kind = Literal["gap", "number", "date", "word"]


def tidy(cell: str) -> str:
    """A cell without stray spaces, and with one spelling for each accented letter."""
    if cell.isascii():
        return cell.strip(" \t\r\n\0")
    return unicodedata.normalize("NFC", cell).translate(_INVISIBLE).strip()


def is_number_gap(cell: str) -> bool:
    return cell.casefold() in _FOLDED_GAPS


def text_gaps(cells: Collection[str]) -> set[str]:
    """The spellings of missing among a text column's distinct cells.

    "None" and "-" are answers as often as gaps, so they stay. So does "NA" among other
    two-letter codes, where it is Namibia or North America.
    """
    gaps = {cell for cell in cells if cell.casefold() in _FOLDED_ALWAYS}
    others = set(cells) - gaps - {"NA"}
    if len(others) < 2 or not all(re.fullmatch("[A-Z]{2}", cell) for cell in others):
        gaps |= {"NA", "na"}.intersection(cells)
    return gaps


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> Kind:
    cell = tidy(cell)
    if is_number_gap(cell):
        return "gap"
    if is_number(cell):
        return "number"
    return "date" if is_date(cell) else "word"


def escape(cell: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running a CSV cell as a formula."""
    if not _FORMULA.match(cell) or cell.strip() in ("-", "+") or is_number(cell.strip()):
        return cell
    return "'" + cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
