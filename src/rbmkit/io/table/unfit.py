"""Columns that a model should not see: identifiers, dates and free text."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.data.cells import MAX_CATEGORIES
from rbmkit.io.options import hint, quoted
from rbmkit.io.source import Log
from rbmkit.io.table.cells import Cells
from rbmkit.io.table.spellings import is_date

ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_]|^(?:index|idx|key|row|rowid|rownames|nr|#)$)"
    r"|[a-z](?:Id|ID)$"
)
_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datum|datetime|timestamp|dob)(?:$|[\W_]))|[a-z]Date$"
)
IDENTIFIER, DATES, EMPTY = "an identifier", "dates or times", "empty"


def why_not_numbers(name: str, values: NDArray[Any], log: Log, *, first: bool) -> str | None:
    """Why a named column of numbers is no measurement, or None if it may be one."""
    low = float(np.fmin.reduce(values))
    if math.isnan(low):
        return EMPTY
    # Spreadsheet day numbers, 20240131 and Unix times are all above this.
    if low > 10_000 and _DATE_NAME.search(name):
        return DATES
    if low % 1 or values.dtype.kind == "b":
        return None
    high, is_named = float(np.fmax.reduce(values)), bool(ID_NAME.search(name))
    may_be_days = low >= 34_700 and high <= 49_700  # From 1995 to 2035.
    n = len(values) - np.count_nonzero(is_gap := np.isnan(values))
    if not (is_named or may_be_days or high - low == n - 1):
        return None
    present = values[~is_gap]
    if (present % 1).any():
        return None
    n_distinct = len(pd.unique(present))
    in_order = bool((np.diff(present) == 1).all())
    enough = (4 if first and present[0] in (0, 1) else 10) if in_order else 20
    if is_named and n_distinct > min(n / 2, 100):
        return IDENTIFIER
    if high - low + 1 == n_distinct == n >= enough:
        return "a running number"
    if may_be_days and n >= 6 and (present % 10).any():
        log.warn(
            f"Kept {quoted(name)} as numbers, though they may be a spreadsheet's dates; to leave "
            f"it out, pass {hint('drop', [name])}."
        )
    return None


def why_not_cells(cells: Cells, *, named: bool) -> str | None:
    """Why a column of text is neither numbers nor categories, or None if it may be."""
    filled = cells.filled
    n, n_distinct = cells.count(filled), len(filled)
    if not filled:
        return EMPTY if named and set(cells.counts) <= cells.gaps() else None
    if cells.are_codes:
        return IDENTIFIER if n_distinct > min(n / 2, 100) else None
    if all(map(str.isdigit, filled)):
        return None
    sample = filled[:200]
    if sum(map(is_date, sample)) > len(sample) / 2:
        return DATES
    if ID_NAME.search(cells.name) and n_distinct > min(n / 2, 100) and cells.words:
        return IDENTIFIER
    if cells.is_numeric or cells.is_truth:
        return None
    prose = np.mean([len(cell.split()) for cell in sample]) >= 4
    varied = n_distinct > n / 2 and (n_distinct > 20 or (prose and n_distinct > n * 0.8))
    if varied or n_distinct == n >= 6:
        return "free text" if prose else "a unit in each cell" if cells.are_measures else IDENTIFIER
    if n_distinct > MAX_CATEGORIES:
        return f"over {MAX_CATEGORIES:,} categories"
    if not named and len(cells.counts) == 1 and len(filled[0]) > 1 and n >= 20:
        return "one label for all rows"
    return None
