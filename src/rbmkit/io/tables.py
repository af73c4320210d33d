"""From a grid of cells to a data frame of the columns that a model can use."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io import numbers, selection, unfit
from rbmkit.io.escaping import unescape
from rbmkit.io.grid import Grid
from rbmkit.io.numbers import NumberStyle
from rbmkit.io.options import Expected, ReadOptions, hint, listed, quoted
from rbmkit.io.source import Log, Original, Source
from rbmkit.io.values import Cells

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.1")


def read_grid(grid: Grid, options: ReadOptions, expected: Expected | None, log: Log) -> Source:
    table = _Table(grid, options, expected, log)
    picked = selection.chosen(table.names, options)
    if grid.header is None and options.columns is None:
        picked = table.without_blank_edge(picked)
    matched = expected and selection.for_model(
        table.names, picked, expected, log, named=table.named
    )
    if matched:
        picked = matched
    elif options.columns is None and not (expected and len(picked) == expected.width):
        picked = table.usable(picked)

    labels: list[str] | None = [table.names[position] for position in picked]
    if expected is not None:
        selection.check_count(len(picked), expected)
        labels = None if expected.names is None else list(expected.names)
    elif not table.named and picked == list(range(len(picked))) and not options.drop:
        labels = labels if any(map(table.is_text, picked)) or options.columns else None
    columns = [
        table.convert(position, labels[index] if labels else str(index))
        for index, position in enumerate(picked)
    ]
    frame = pd.DataFrame({index: values for index, (values, _) in enumerate(columns)}, copy=False)
    frame.columns = pd.RangeIndex(len(picked)) if labels is None else labels
    styles = [style for _, style in columns]
    if any(style and style.decimal == "," for style in styles):
        log.note("Read commas in numbers as decimal marks.")
    if table.named:
        _check_last_row(grid, [values for values, style in columns if style], log)
    original = Original(grid.load_cells, grid.header is not None, grid.delimiter, picked, styles)
    return Source(frame, original=original)


def without_sentinels(values: NDArray[Any], options: ReadOptions) -> NDArray[Any]:
    """Turns numbers that stand for gaps, such as -999, into NaN."""
    parsed = filter(None, map(numbers.parse, options.missing_words or ()))
    sentinels = [number.values.get(".", number.values.get(",")) for number in parsed]
    if not sentinels:
        return values
    gaps = np.isin(values, np.array(sentinels, values.dtype if values.dtype.kind == "f" else float))
    return np.where(gaps, np.nan, values) if gaps.any() else values


class _Table:
    """A grid's columns, each read when first needed: one that is dropped cannot be at fault."""

    def __init__(
        self, grid: Grid, options: ReadOptions, expected: Expected | None, log: Log
    ) -> None:
        self.grid, self.options, self.expected, self.log = grid, options, expected, log
        width = len(grid.columns)
        self.header = [unescape(name) if grid.delimiter else name for name in grid.header or ()]
        # pandas writes 0, 1, 2 over the columns of an array, which has no names.
        self.named = self.header not in ([], [str(position) for position in range(width)])
        self.named |= bool(self.header and expected and list(expected.names or ()) == self.header)
        self.names = selection.default_names(width)
        if self.named:
            self.names = selection.unique_names(self.header, expected, log)
        self.text = grid.text | set(selection.positions(options.text, self.names, "text"))
        self._cells: dict[int, Cells] = {}
        self._numbers: dict[int, tuple[NDArray[Any], NumberStyle]] = {}
        self._marks: set[str] | None = None

    def cells(self, position: int) -> Cells:
        if position not in self._cells:
            self._cells[position] = Cells(self.grid, position, self.names[position], self.options)
        return self._cells[position]

    @cached_property
    def written(self) -> pd.DataFrame:
        return self.grid.load_cells()

    def is_spelled(self, position: int) -> bool:
        return self.grid.columns[position].dtype == object

    def is_text(self, position: int) -> bool:
        if position in self.text:
            return True
        return self.is_spelled(position) and not self.cells(position).is_numeric

    def without_blank_edge(self, picked: list[int]) -> list[int]:
        """Leaves out the column that a separator at the end of each line makes."""
        last = len(self.names) - 1
        if len(picked) < 2 or (self.expected and len(picked) == self.expected.width):
            return picked
        column = self.grid.columns[last]
        blank = not "".join(column).strip() if self.is_spelled(last) else False
        return [position for position in picked if not (blank and position == last)]

    def usable(self, candidates: list[int]) -> list[int]:
        reasons = {position: self._why_not(position) for position in candidates}
        left_out = defaultdict(list)
        for position, reason in reasons.items():
            if reason:
                left_out[reason].append(self.names[position])
        account = "; ".join(f"{listed(names)} ({reason})" for reason, names in left_out.items())
        kept = [position for position in candidates if not reasons[position]]
        if not kept:
            raise ValueError(
                f"no column is fit to model: {account}. Pass {hint('columns', ['NAME'])} to "
                f"choose some, or {hint('format', 'documents')} for one document a line."
            )
        if left_out:
            self.log.warn(f"Left out {account}. To choose, pass {hint('columns', ['NAME'])}.")
        return kept

    def _why_not(self, position: int) -> str | None:
        name = self.names[position]
        unnamed = self.named and _UNNAMED.fullmatch(self.header[position].strip())
        if position in self.grid.row_labels or (unnamed and position == 0):
            return "row labels"
        if position in self.text - self.grid.text:
            return None
        if self.is_spelled(position):
            cells = self.cells(position)
            reason = unfit.why_not_cells(cells, has_header=self.named)
            if reason == unfit.EMPTY and not self.named:
                return None
            if reason or self.is_text(position):
                return reason
        if not self.named:  # Bare numbers are an array, and an array keeps every column.
            return None
        values, _ = self.numbers(position)
        reason = unfit.why_not_numbers(name, values, first=position == 0 or bool(unnamed))
        if reason is None and unfit.may_be_days(values):
            self.log.warn(
                f"Kept {quoted(name)} as numbers, though they may be a spreadsheet's dates; to "
                f"leave it out, pass {hint('drop', [name])}."
            )
        return reason

    def convert(self, position: int, label: str) -> tuple[Any, NumberStyle | None]:
        known: Collection[str] | None = None
        if self.expected is None:
            is_text = self.is_text(position)
        else:
            known = self.expected.labels.get(label)
            is_text = known is not None
        if not (is_text or self.is_spelled(position)):
            return self.numbers(position)
        if not self.is_spelled(position):
            # Labels that looked like numbers keep the spelling that they have in the file.
            written = self.written.iloc[:, position]
            spelled = [NumberStyle().write(cell) for cell in written.astype(object).fillna("")]
            self.grid.columns[position] = np.array(
                written if self.grid.delimiter else spelled, dtype=object
            )
        cells = self.cells(position)
        if cells.is_truth and known is None and position not in self.text:
            return cells.as_truth(), None
        return (cells.as_categories(known, self.log), None) if is_text else self.numbers(position)

    def numbers(self, position: int) -> tuple[NDArray[Any], NumberStyle]:
        if position not in self._numbers:
            values = self.grid.columns[position]
            style = NumberStyle(self.options.decimal or max(self.grid.marks, default="."))
            if self.is_spelled(position):
                values, style = self.cells(position).as_numbers(
                    self._file_marks(), self.log, for_model=self.expected is not None
                )
            values = without_sentinels(values, self.options)
            if values.dtype.kind == "f" and np.isinf(values).any():
                raise ValueError(
                    f"{self.grid.place(int(np.isinf(values).argmax()))}, column "
                    f"{quoted(self.names[position])} is infinite. Mend it, or pass "
                    f"{hint('missing', ['inf'])} for a gap."
                )
            self._numbers[position] = values, style
        return self._numbers[position]

    def _file_marks(self) -> set[str]:
        """The decimal marks proven anywhere in the file's text, which settle doubtful columns."""
        if self._marks is None:
            self._marks = set(self.grid.marks)
            has_text = self.grid.delimiter or self.grid.stored
            for position in range(len(self.names) if has_text else 0):
                if self.is_spelled(position) and position not in self.text:
                    self._marks |= self.cells(position).written_marks
        return self._marks


def _check_last_row(grid: Grid, columns: list[NDArray[Any]], log: Log) -> None:
    """Warns of totals that carry no label."""
    sums = [
        np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4) and values[-1] != 0
        for values in columns[:20]
        if np.count_nonzero(values[:-1]) >= 3 and not np.isnan(values[-1])
    ]
    if sums and sum(sums) > len(sums) / 2:
        log.warn(
            f"The numbers on {grid.place(-1)} are the sums of their columns; if they are totals, "
            f"pass {hint('skip', [int(grid.lines[-1])])}."
        )
