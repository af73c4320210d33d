"""Columns that a model should not see: identifiers, dates and free text."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.data.cells import MAX_CATEGORIES
from rbmkit.io.spellings import is_date
from rbmkit.io.values import Cells

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_]|^(?:index|idx|key|row|rowid|rownames|nr|#)$)"
    r"|[a-z](?:Id|ID)$"
)
_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datum|datetime|timestamp|dob)(?:$|[\W_]))|[a-z]Date$"
)
IDENTIFIER, DATES, EMPTY = "an identifier", "dates or times", "empty"


def why_not_numbers(name: str, values: NDArray[Any], *, first: bool) -> str | None:
    """Why a named column of numbers is no measurement, or None if it may be one."""
    if values.dtype.kind == "b":
        return None
    present = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    n = len(present)
    if not n:
        return EMPTY
    # Spreadsheet day numbers, 20240131 and Unix times are all above this.
    if _DATE_NAME.search(name) and present.min() > 10_000:
        return DATES
    named = bool(_ID_NAME.search(name))
    if not named and int(present.max()) - int(present.min()) != n - 1:
        return None
    if (present % 1).any():
        return None
    n_distinct = len(np.unique(present))
    if named:
        return IDENTIFIER if n_distinct > min(n / 2, 100) else None
    in_order = bool((np.diff(present) == 1).all())
    enough = (4 if first and present[0] in (0, 1) else 10) if in_order else 20
    return "a running number" if n_distinct == n >= enough else None


def may_be_days(values: NDArray[Any]) -> bool:
    """Whether numbers look like a spreadsheet's dates, from 1995 to 2035, stripped of format."""
    present = values[~np.isnan(values)]
    in_range = len(present) >= 6 and present.min() >= 34_700 and present.max() <= 49_700
    return bool(in_range and not (present % 1).any() and (present % 10).any())


def why_not_cells(cells: Cells, *, has_header: bool) -> str | None:
    """Why a column of text is neither numbers nor categories, or None if it may be."""
    filled = cells.filled
    n, n_distinct = cells.count(filled), len(filled)
    if not filled:
        return EMPTY if set(cells.counts) <= cells.gaps() else None
    if all(map(str.isdigit, filled)):
        padded = any(len(cell) > 2 and cell[0] == "0" for cell in filled)
        codes = padded and has_header and len(set(map(len, filled))) == 1
        return IDENTIFIER if codes and n_distinct > min(n / 2, 100) else None
    sample = filled[:200]
    if sum(map(is_date, sample)) > len(sample) / 2:
        return DATES
    if _ID_NAME.search(cells.name) and n_distinct > min(n / 2, 100) and cells.words:
        return IDENTIFIER
    if cells.is_numeric or cells.is_truth:
        return None
    prose = np.mean([len(cell.split()) for cell in sample]) >= 4
    varied = n_distinct > n / 2 and (n_distinct > 20 or (prose and n_distinct > n * 0.8))
    if varied or n_distinct == n >= 6:
        return "free text" if prose else IDENTIFIER
    if n_distinct > MAX_CATEGORIES:
        return f"over {MAX_CATEGORIES:,} categories"
    if not has_header and len(cells.counts) == 1 and len(filled[0]) > 1 and n >= 20:
        return "one label for all rows"
    return None
