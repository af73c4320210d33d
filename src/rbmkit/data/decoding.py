"""From the machine's units back to the user's values, labels and dtypes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.data.cells import NUMBER_KINDS, Array
from rbmkit.data.columns import Columns
from rbmkit.data.labels import Label

Uniforms = Callable[[tuple[int, int]], Array]  # Numbers in [0, 1) of a shape: ``Generator.random``.


@dataclass
class Decoded:
    """Rows in the user's terms: a column is in ``labels``, or else in ``numbers``.

    ``observed`` has the rows' own cells, if it is their gaps that are being decoded.
    """

    numbers: Array
    labels: dict[int, Array]
    observed: Array | None = None

    def set_numbers(self, columns: Array, numbers: Array) -> None:
        if numbers.shape == self.numbers.shape:
            self.numbers = numbers
        else:
            self.numbers[:, columns] = numbers

    def blank(self, gaps: Array) -> None:
        """Make the cells of a mask (n_rows, n_columns) missing."""
        self.numbers[gaps] = np.nan
        for column, values in self.labels.items():
            if gaps[:, column].any():
                self.labels[column] = np.where(gaps[:, column], np.nan, values)

    @classmethod
    def joined(cls, parts: list["Decoded"]) -> "Decoded":
        labels = {at: np.concatenate([part.labels[at] for part in parts]) for at in parts[0].labels}
        return cls(np.concatenate([part.numbers for part in parts]), labels)

    def column(self, column: int) -> Array:
        return self.labels[column] if column in self.labels else self.numbers[:, column]

    def stacked(self) -> Array:
        """One array, of objects only if some label is not a number."""
        is_numeric = all(values.dtype.kind in NUMBER_KINDS for values in self.labels.values())
        stacked = self.numbers.astype(np.float64 if is_numeric else object, copy=False)
        for column, values in self.labels.items():
            stacked[:, column] = values
        return stacked


def labels_at(choices: list[Label], codes: Array, gaps: Array) -> Array:
    is_text = any(choice is None or isinstance(choice, str) for choice in choices)
    labels: Array = np.array(choices, object if is_text else None)[codes]
    return np.where(gaps, np.nan, labels) if gaps.any() else labels


def to_array(columns: Columns, decoded: Decoded, *, snap: bool) -> Array:
    values = decoded.stacked()
    dtype = columns.dtypes[0] if len(set(columns.dtypes)) == 1 else "object"
    if values.dtype.kind == "O":
        return values.astype(str) if dtype == "str" and not pd.isna(values).any() else values
    is_exact = snap or len(decoded.labels) == values.shape[1]
    return np.asarray(_cast(values, "bool" if dtype == "boolean" else dtype, is_exact=is_exact))


def to_frame(columns: Columns, decoded: Decoded, *, snap: bool) -> Any:
    is_uniform = not decoded.labels and len(set(columns.dtypes)) == 1
    if is_uniform and isinstance(pd.api.types.pandas_dtype(columns.dtypes[0]), np.dtype):
        return pd.DataFrame(to_array(columns, decoded, snap=snap), columns=columns.names)
    series = {}
    for column, name in enumerate(columns.names or []):
        values, dtype = decoded.column(column), columns.dtypes[column]
        if column in columns.categories:
            categories, is_ordered = columns.categories[column]
            series[name] = pd.Series(values, dtype=pd.CategoricalDtype(categories, is_ordered))
        elif values.dtype.kind == "O":
            series[name] = pd.Series(values, dtype=dtype if dtype in ("str", "string") else object)
        else:
            series[name] = _cast(values, dtype, is_exact=snap or column in decoded.labels)
    return pd.DataFrame(series)


def _cast(values: Array, name: str, *, is_exact: bool) -> Any:
    """Numbers in the dtype that they came in, or in floats where that could not hold them."""
    dtype = pd.api.types.pandas_dtype(name)
    plain = getattr(dtype, "numpy_dtype", dtype)
    if plain.kind == "f":
        values = values.astype(np.promote_types(plain, np.float32), copy=False)
    elif plain.kind not in NUMBER_KINDS or not is_exact or np.isnan(values).any():
        return values
    elif plain.kind == "b":
        values = values > 0.5
    elif values.dtype.kind == "f":
        limits = np.iinfo(plain)
        values = np.rint(values).clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(plain)
    else:
        values = values.astype(plain)
    return values if plain is dtype else pd.array(values, dtype=dtype)
