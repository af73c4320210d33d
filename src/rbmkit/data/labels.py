"""Labels to codes, for all the labelled columns of a chunk at once."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rbmkit.data import cells
from rbmkit.data.cells import MAX_CATEGORIES, Array
from rbmkit.data.table import Table

Label: TypeAlias = str | int | float | bool | None

MISSING = -1
UNSEEN = -2


def _factorize(block: Array) -> tuple[Array, list[Any]]:
    """The distinct cells of a block, and each cell's position among them, or -1 if missing."""
    if block.dtype.kind == "U" and block.dtype.itemsize == 4:  # Letters hash faster as numbers.
        codes, points = pd.factorize(block.ravel().view(np.uint32))
        return codes.reshape(block.shape), points.view(block.dtype).tolist()
    native = object if block.dtype.kind == "U" else block.dtype.newbyteorder("=")
    codes, distinct = pd.factorize(block.astype(native, copy=False).ravel())
    return codes.reshape(block.shape), distinct.tolist()


def _pairs(ids: Array) -> Array:
    """One number for each pair of a column and an id, which sorts by column."""
    return np.asarray((np.arange(ids.shape[1], dtype=np.int64) << 32) + ids)


def _meaning(label: Any) -> Hashable:
    """A key shared by 1, 1.0, "1" and True, and by one fraction in float32 and in float64."""
    number = cells.parse_number(label)
    if isinstance(number, float):
        return ("about", f"{number:.6g}")
    return label if number is None else number


class Vocabulary:
    """Numbers the distinct cells of a stream of blocks."""

    def __init__(self) -> None:
        self.ids: dict[Any, int] = {}

    def add(self, block: Array) -> Array:
        """Each cell's id, or ``MISSING``."""
        codes, distinct = _factorize(block)
        ids = [
            MISSING if cell == "" else self.ids.setdefault(cell, len(self.ids)) for cell in distinct
        ]
        return np.asarray(np.array([*ids, MISSING])[codes])


def collect_labels(table: Table, columns: Array) -> dict[int, list[Label]]:
    """The labels that occur in each of ``columns``, sorted or in a pandas categorical's order."""
    if not len(columns):
        return {}
    vocabulary = Vocabulary()
    seen = np.empty(0, np.int64)
    for span in cells.spans(table.n_rows, len(columns) if table.is_sparse else table.n_columns):
        block = cells.pick(table.take(span), columns)
        ids = vocabulary.add(cells.dense(block))
        seen = pd.unique(np.concatenate([seen, _pairs(ids)[ids != MISSING]]))
        sizes = np.bincount(seen >> 32, minlength=1)
        if sizes.max() > MAX_CATEGORIES:
            raise ValueError(
                f"Found more than {MAX_CATEGORIES} different values in "
                f"{cells.column_title(table.names, columns[sizes.argmax()])}, which is the limit "
                "for categories. Drop it if it holds identifiers or free text, or else merge its "
                'rare values; for measurements, use visible="gaussian".'
            )
    plain = [plain_label(cell) for cell in vocabulary.ids]
    found: dict[int, list[Any]] = {column: [] for column in columns.tolist()}
    for column, label in zip(
        columns[seen >> 32].tolist(), (seen & 0xFFFFFFFF).tolist(), strict=True
    ):
        found[column].append(plain[label])
    return {column: _arranged(labels, table, column) for column, labels in found.items()}


def plain_label(cell: Any) -> Label:
    return str(cell) if isinstance(cell, str) else cells.parse_number(cell)


def _arranged(labels: list[Any], table: Table, column: int) -> list[Label]:
    if table.dtypes[column] == "category":
        present = set(labels)
        return [label for label in declared_categories(table, column) if label in present]
    if table.dtypes[column].startswith("bool"):
        return [bool(label) for label in sorted(labels)]
    texts = sorted(label for label in labels if isinstance(label, str))
    numbers = sorted(label for label in labels if not isinstance(label, str))
    spelt = set(map(_meaning, texts)) if numbers else set()
    return [number for number in numbers if _meaning(number) not in spelt] + texts


def declared_categories(table: Table, column: int) -> list[Label]:
    categories = table.data.iloc[:, column].cat.categories.tolist()
    return [cell if isinstance(cell, bool | float) else plain_label(cell) for cell in categories]


class _Lookup:
    """From a column and a key to a code. A key that two labels of a column share finds neither."""

    def __init__(self, keys: list[list[Any]]) -> None:
        self._ids: dict[Any, int] = {}
        entries = [(np.iinfo(np.int64).max, UNSEEN)]
        for column, column_keys in enumerate(keys):
            counts = Counter(column_keys)
            entries += [
                ((column << 32) + self._ids.setdefault(key, len(self._ids)), code)
                for code, key in enumerate(column_keys)
                if counts[key] == 1
            ]
        self._pairs, self._codes = np.array(sorted(entries), np.int64).T.copy()

    def find(self, positions: Array, keys: list[Any]) -> Array:
        ids = np.array([*(self._ids.get(key, UNSEEN) for key in keys), UNSEEN])
        pairs = _pairs(ids[positions])
        at = np.searchsorted(self._pairs, pairs)
        return np.where(self._pairs[at] == pairs, self._codes[at], UNSEEN)


class Codebook:
    """Finds each cell among its column's labels: as it is written, or else by what it means."""

    def __init__(self, labels: list[list[Label]]) -> None:
        meanings = {label: _meaning(label) for label in set().union(*labels)}
        self._exact = _Lookup(labels)
        self._loose = _Lookup([[meanings[label] for label in column] for column in labels])

    def codes(self, block: Array) -> Array:
        """The position of each cell's label, or ``MISSING`` or ``UNSEEN``."""
        positions, distinct = _factorize(block)
        codes = self._exact.find(positions, distinct)
        is_blank = np.array([*(cell == "" for cell in distinct), True])
        codes[is_blank[positions]] = MISSING
        unseen = codes == UNSEEN
        if unseen.any():
            codes[unseen] = self._loose.find(positions, list(map(_meaning, distinct)))[unseen]
        return codes
