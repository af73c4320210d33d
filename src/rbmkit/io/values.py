"""One column of text cells, read as numbers, truth values or categories."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.data.cells import MAX_CATEGORIES
from rbmkit.io import numbers
from rbmkit.io.escaping import unescape
from rbmkit.io.grid import Grid
from rbmkit.io.numbers import Number, NumberStyle
from rbmkit.io.options import ReadOptions, hint, listed, quoted
from rbmkit.io.source import Log
from rbmkit.io.spellings import is_number_gap, text_gaps, tidy

_TRUTH = {"true": True, "false": False}
# Terminal colours, HTML tags and Markdown emphasis.
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-zA-Z][^<>]*>|\*\*|__|`|&nbsp;")


class Cells:
    """A column's distinct cells, each of which is judged once."""

    def __init__(self, grid: Grid, position: int, name: str, options: ReadOptions) -> None:
        self.grid, self.name, self.options = grid, name, options
        self.stored = grid.stored.get(position, set())
        codes, raw = pd.factorize(grid.columns[position])
        spelled = [tidy(unescape(cell) if grid.delimiter else cell) for cell in map(str, raw)]
        merged, distinct = pd.factorize(np.array(spelled, dtype=object))
        self.codes: NDArray[np.intp] = merged[codes]
        self.counts: dict[str, int] = dict(zip(distinct, np.bincount(self.codes), strict=True))
        given = options.missing_words or ()
        self.filled = [cell for cell in self.counts if not (is_number_gap(cell) or cell in given)]

    @cached_property
    def parsed(self) -> dict[str, Number]:
        """The cells that are numbers."""
        mark = self.options.decimal
        found = {cell: numbers.parse(cell) for cell in self.filled}
        ours = mark or "."
        return {
            cell: Number({ours: number.values[ours]}) if cell in self.stored else number
            for cell, number in found.items()
            if number is not None and (mark is None or mark in number.values)
        }

    @property
    def written_marks(self) -> set[str]:
        """The decimal marks that the file's author is proven to use."""
        written = (number for cell, number in self.parsed.items() if cell not in self.stored)
        return set() if self.words else numbers.proven_marks(written)

    @cached_property
    def words(self) -> list[str]:
        return [cell for cell in self.filled if cell not in self.parsed]

    @property
    def is_truth(self) -> bool:
        return bool(self.filled) and all(cell.lower() in _TRUTH for cell in self.filled)

    @property
    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, so that a word in it is a fault."""
        if not self.words:
            return bool(self.filled) or all(cell in text_gaps([cell]) for cell in self.counts)
        n_numbers, n_words = self.count(self.parsed), self.count(self.words)
        if n_numbers < n_words and len(self.parsed) <= len(self.words):
            return False
        # Labels such as 1, 2, 3+ or 1 to 22 and X recur, numbers and words alike.
        coded = (
            len(self.parsed) <= min(25, n_numbers / 3)
            and all(cell.isdigit() for cell in self.parsed)
            and n_words >= max(3 * len(self.words), n_numbers / 25)
        )
        serials = len(self.words) > 20 and n_words > n_numbers / 10
        return not (coded or (serials and all(map(str.isdigit, self.parsed))))

    def count(self, cells: Collection[str]) -> int:
        return int(sum(self.counts[cell] for cell in cells))

    def row_of(self, cell: str) -> int:
        return int(np.argmax(self.codes == list(self.counts).index(cell)))

    def where(self, cell: str) -> str:
        return f"{self.grid.place(self.row_of(cell))}, column {quoted(self.name)}: {quoted(cell)}"

    def as_truth(self) -> Any:
        values = pd.array([_TRUTH.get(cell.lower()) for cell in self.counts], dtype="boolean")
        column = values[self.codes]
        return column if column.isna().any() else column.to_numpy(dtype=bool)

    def as_numbers(
        self, file_marks: set[str], log: Log, *, for_model: bool
    ) -> tuple[NDArray[Any], NumberStyle]:
        if self.words:
            word = self.words[0]
            line = int(self.grid.lines[self.row_of(word)])
            if for_model:  # Which has fixed the column's kind, so `text` would not help.
                raise ValueError(
                    f"{self.where(word)} is not a number, but the model was fitted on numbers "
                    f"there. Mend it, or pass {hint('missing', [word])} for a gap, or "
                    f"{hint('skip', [line])} to pass over the row."
                )
            raise ValueError(
                f"{self.where(word)} is not a number, unlike the rest. Mend it, or pass "
                f"{hint('missing', [word])} for a gap, {hint('skip', [line])} to pass over the "
                f"row, or {hint('text', [self.name])} for categories."
            )
        if len(self.grid.columns) == 1 and self._is_packed_digits():
            raise ValueError(
                f"{self.where(self.filled[0])} looks like a row of digits, not one number. Put a "
                "comma or a space between the digits."
            )
        style = NumberStyle(self._decimal_mark(file_marks), self._unit())
        if style.unit:
            log.note(f"Read column {quoted(self.name)} without its {style.unit} sign.")
        found = self.parsed
        values = np.array(
            [found[cell].values[style.decimal] if cell in found else np.nan for cell in self.counts]
        )
        spelled_whole = not any(style.decimal in cell or "e" in cell.lower() for cell in found)
        if spelled_whole and (np.abs(values) < 2**53).all():
            values = values.astype(np.int64)
        return values[self.codes], style

    def as_categories(self, known: Collection[str] | None, log: Log) -> pd.Categorical:
        gaps = self.gaps(known)
        labels = sorted(cell for cell in self.counts if cell not in gaps)
        if known is None:
            self._check_labels(labels, gaps, log)
        # A model's labels may differ from ours by stray spaces or by how accents are stored.
        spelling = {tidy(label): label for label in known or ()}
        places = {label: place for place, label in enumerate(labels)}
        codes = np.array([places.get(cell, -1) for cell in self.counts])[self.codes]
        return pd.Categorical.from_codes(codes, [spelling.get(label, label) for label in labels])

    def gaps(self, known: Collection[str] | None = None) -> set[str]:
        """The cells that are missing when the column is text."""
        if self.options.missing_words is not None:
            return {"", *self.options.missing_words}
        if known:
            return set(filter(is_number_gap, self.counts)) - set(map(tidy, known))
        return text_gaps(self.counts)

    def _check_labels(self, labels: list[str], gaps: set[str], log: Log) -> None:
        column = f"column {quoted(self.name)}"
        if len(labels) > MAX_CATEGORIES:
            raise ValueError(
                f"{column} has {len(labels):,} categories, and the limit is {MAX_CATEGORIES:,}. "
                "Group the rare ones, or leave the column out."
            )
        if self.options.missing is None:
            doubtful = [label for label in labels if is_number_gap(label)]
            letters = all(len(label) == 1 for label in labels)
            if doubtful:
                (log.note if letters else log.warn)(
                    f"Kept {listed(doubtful)} as a category of {column}; for a gap, pass "
                    f"{hint('missing', doubtful[:1])}."
                )
            if "NA" in gaps:
                log.note(
                    f"Read 'NA' in {column} as a gap; to keep it, pass {hint('missing', [''])}."
                )
        alike = defaultdict(list)
        for label in labels:
            if len(label) > 2:  # Genotypes such as Aa and aa differ by case alone.
                alike[_folded(label)].append(label)
        for spellings in alike.values():
            if len(spellings) > 1:
                log.warn(f"Kept {listed(spellings)} as different categories of {column}.")

    def _is_packed_digits(self) -> bool:
        packed = all(re.fullmatch("[012]{4,}", cell) for cell in self.filled)
        return packed and len(set(map(len, self.filled))) == 1 and min(self.filled)[0] == "0"

    def _decimal_mark(self, file_marks: set[str]) -> str:
        if self.options.decimal:
            return self.options.decimal
        own = numbers.proven_marks(self.parsed.values())
        if len(own) == 2:
            point, comma = (
                next(cell for cell, number in self.parsed.items() if set(number.values) == {mark})
                for mark in ".,"
            )
            raise ValueError(
                f"{self.where(comma)} needs a decimal comma, but {quoted(point)} on "
                f"{self.grid.place(self.row_of(point))} needs a decimal point. Mend one of them."
            )
        if own == {","} and self.grid.delimiter == "," and "." in file_marks:
            cell = next(cell for cell, number in self.parsed.items() if "." not in number.values)
            raise ValueError(
                f"{self.where(cell)} has a comma where other columns have a decimal point. Mend "
                f"it, or pass {hint('text', [self.name])} for categories."
            )
        if own or len(file_marks) == 1:
            return min(own or file_marks)
        doubtful = [cell for cell, number in self.parsed.items() if number.is_ambiguous]
        if not doubtful or not (file_marks or self._may_group(doubtful)):
            return "."
        values = self.parsed[doubtful[0]].values
        raise ValueError(
            f"{self.where(doubtful[0])} may be {values['.']:g} or {values[',']:g}. Pass "
            f"{hint('decimal', '.')} for the first or {hint('decimal', ',')} for the second."
        )

    def _may_group(self, doubtful: list[str]) -> bool:
        """Whether there is a reason to doubt that 1.234 is a little more than one."""
        if self.grid.delimiter == ";" or any("," in cell for cell in doubtful):
            return True
        # No program writes both 980 and 12.500 for measurements of one kind.
        padded = any(re.search(r"\.\d\d0", cell) for cell in doubtful)
        return padded and any(re.fullmatch(r"\d\d+", cell) for cell in self.parsed)

    def _unit(self) -> str:
        # Zero is the same in every unit.
        units = {n.unit: cell for cell, n in self.parsed.items() if any(n.values.values())}
        signs = sorted(filter(None, units))
        if len(signs) > 1 or (signs == ["%"] and "" in units):
            other = units[signs[1] if len(signs) > 1 else ""]
            raise ValueError(
                f"{self.where(other)} is not in the unit of {quoted(units[signs[0]])}. Write the "
                "whole column in one unit."
            )
        return signs[0] if signs else ""


def _folded(label: str) -> str:
    plain = unicodedata.normalize("NFKC", _MARKUP.sub("", label))
    return "".join(plain.casefold().rstrip(".").split())
