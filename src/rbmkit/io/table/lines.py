"""A text as rows of cells. Its lines are measured to find the table, which pandas then parses."""

import csv
import io
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io.guards import parsing
from rbmkit.io.options import WHITESPACE
from rbmkit.io.table.layout import N_THREADS, Rows
from rbmkit.io.table.widths import measure

_BLOCK_BYTES = 2**21


class Lines:
    """`path`, if given, holds the same bytes as `text`: pandas reads a file on several cores."""

    def __init__(self, text: bytes, delimiter: str, path: Path | None) -> None:
        self._text, self.delimiter, self._path = text, delimiter, path
        edge = re.escape(delimiter)
        self._padded = re.compile(rf'((?:^|(?<={edge})) *"(?:[^"]|"")*+") *(?={edge}|$)')
        cuts = {text.find(b"\n", at) + 1 for at in range(0, len(text), _BLOCK_BYTES)}
        with ThreadPoolExecutor(N_THREADS) as pool:
            edges = sorted({0, *cuts, len(text)})
            blocks = pool.map(partial(measure, text, delimiter=delimiter), edges, edges[1:])
        ends, widths, is_odd, initials = map(np.concatenate, zip(*blocks, strict=True))
        self._starts, is_first = np.append(0, ends + 1), np.ones(len(ends), bool)
        self._has_spaces = is_odd.any() or f"{delimiter} ".encode() in text[:_BLOCK_BYTES]
        # Only lines with unusual quotes are split one by one. A cell may run over several.
        for line in np.flatnonzero(is_odd).tolist():
            if is_first[line]:
                cells, n_lines = self._split(line)
                widths[line], is_first[line + 1 : line + n_lines] = len(cells), False
        firsts = np.flatnonzero(is_first)
        self._bounds = np.append(self._starts[firsts], len(text))
        digests = 256 * np.diff(self._bounds) + initials[firsts]
        blank = self._blank(initials[firsts])
        self.rows = Rows(
            firsts + 1, widths[firsts], blank, digests, lambda i: self._split(firsts[i])[0]
        )

    def _blank(self, initials: NDArray[Any]) -> NDArray[Any]:
        """Which rows hold only spaces, quotes and separators. Two bytes rule most of them out."""
        codes, spacing = np.frombuffer(self._text, np.uint8), f' \t"\n\xa0{self.delimiter}'
        is_spacing = np.isin(np.arange(256), list(spacing.encode()))
        blank, rows = np.zeros(len(initials), bool), np.flatnonzero(is_spacing[initials])
        starts, ends = self._bounds[rows], self._bounds[rows + 1]
        for at in np.flatnonzero(is_spacing[codes[np.minimum(starts + 1, ends - 1)]]):
            blank[rows[at]] = not self._text[starts[at] : ends[at]].decode().strip(spacing)
        return blank

    def _split(self, first: int) -> tuple[list[str], int]:
        """The cells of the row that starts at a line, and how many lines it takes."""
        lines = (self._text[start:end].decode() for start, end in pairwise(self._starts[first:]))
        if self.delimiter == WHITESPACE:
            lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
        else:  # Stray spaces after a closing quote would be an error to a strict reader.
            lines = (self._padded.sub(r"\1", line) if '" ' in line else line for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            return next(reader) or [""], reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"line {first + 1} has a quotation mark that is not closed where its cell ends, or "
                f"a very long cell ({error}). Mend the line; inside quotes, write a quote twice."
            ) from None

    def parse(self, body: NDArray[Any], width: int, **settings: Any) -> pd.DataFrame:
        """Some rows, all of one width, as pandas reads them under `settings`."""
        if self.rows.widths[body].max() > width:  # Separators at the ends of lines.
            settings.setdefault("usecols", range(width))
        breaks = np.flatnonzero(np.diff(body) > 1)
        runs = zip(
            self._bounds[body[np.r_[0, breaks + 1]]],
            self._bounds[body[np.r_[breaks, -1]] + 1],
            strict=True,
        )
        source: Any = self._path
        # Cells that are kept as written may be asked for much later, when the file has changed.
        if (
            source
            and body[0] <= 1
            and body[0] + len(body) == len(self.rows)
            and "dtype" not in settings
        ):
            settings |= {"skiprows": int(body[0]), "compression": None}
        else:
            source = io.BytesIO(b"".join(memoryview(self._text)[start:end] for start, end in runs))
        with warnings.catch_warnings(action="ignore"), parsing("a table"):
            frame = pd.read_csv(
                source,
                sep=r"\s+" if self.delimiter == WHITESPACE else self.delimiter,
                names=range(width),
                header=None,
                index_col=False,
                skipinitialspace=bool(self._has_spaces),
                skip_blank_lines=False,
                keep_default_na=False,
                **settings,
            )
            if len(frame) != len(body):
                raise ValueError(f"{len(frame):,} of its {len(body):,} rows could be parsed")
        return frame
