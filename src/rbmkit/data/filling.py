"""Copy the user's container with its gaps filled and every other cell as it was."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from rbmkit.data import cells
from rbmkit.data.cells import NUMBER_KINDS, Array
from rbmkit.data.decoding import Decoded
from rbmkit.data.table import Table


def fill_frame(frame: Any, decoded: Decoded, positions: list[int]) -> Any:
    """``positions`` says where each of the model's columns is in ``frame``."""
    filled = frame.copy()
    for column, position in enumerate(positions):
        series = frame.iloc[:, position]
        is_numeric = series.dtype.kind in NUMBER_KINDS
        gaps = cells.missing(series.to_numpy(np.float64 if is_numeric else object, na_value=np.nan))
        if gaps.any():
            filled.isetitem(position, _fill_series(series, gaps, decoded.column(column)[gaps]))
    return filled


def _fill_series(series: Any, gaps: Array, values: Array) -> Any:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        values = _in_style(values, dtype.categories.dtype)
        new = pd.Index(values).dropna().difference(dtype.categories)
        series = series.cat.add_categories(new) if len(new) else series
    elif isinstance(dtype, pd.SparseDtype):
        return _fill_series(series.sparse.to_dense(), gaps, values).astype(dtype)
    elif dtype.kind not in NUMBER_KINDS:
        is_boolean = pd.api.types.infer_dtype(series[~gaps]) == "boolean"
        values = _in_style(values, dtype)
        values = values.astype(bool) if is_boolean and _holds(np.dtype(bool), values) else values
    else:
        values, plain = _in_style(values, dtype), getattr(dtype, "numpy_dtype", dtype)
        if _holds(plain, values):
            values = values.astype(plain)
        else:
            series = series.astype(object if values.dtype.kind == "O" else "Float64")
    filled = series.array.copy()
    filled[gaps] = values
    return pd.Series(filled, index=series.index, dtype=series.dtype)


def fill_sparse(X: Any, table: Table, values_of: Callable[[Array], Array]) -> Any:
    """``values_of`` gives dense rows with no gaps, and is asked only for rows that have some."""
    filled = table.data.copy()
    filled.sum_duplicates()
    gaps = np.flatnonzero(np.isnan(filled.data))
    rows, owner = np.unique(np.searchsorted(filled.indptr, gaps, "right") - 1, return_inverse=True)
    for span in cells.spans(len(rows), table.n_columns):
        part = slice(*np.searchsorted(owner, [span.start, span.stop]))
        places = owner[part] - span.start, filled.indices[gaps[part]]
        filled.data[gaps[part]] = values_of(rows[span])[places]
    if not table.is_frame:
        return filled.asformat(X.format) if sparse.issparse(X) else filled
    frame, by_column = table.frame.copy(), filled.tocsc()
    for column in np.unique(filled.indices[gaps]).tolist():
        values, dtype = by_column[:, [column]].toarray()[:, 0], frame.iloc[:, column].dtype
        frame.isetitem(column, pd.arrays.SparseArray(values, dtype=dtype))
    return frame


def fill_array(X: Any, table: Table, decoded: Decoded) -> Any:
    """Tensors and masked arrays keep their type; the rest become arrays."""
    values = decoded.stacked()
    if isinstance(X, torch.Tensor):
        return torch.where(X.isnan(), torch.from_numpy(values).to(X), X.detach())
    source = table.data if isinstance(table.data, np.ndarray) else table.take(slice(None))
    filled = np.ma.getdata(source, subok=False)
    if filled.dtype.kind in "ST":
        filled = table.take(slice(None))
    gaps = cells.missing(filled) | np.ma.getmaskarray(source)
    values = _in_style(values[gaps], filled.dtype)
    if filled.dtype.kind == "U":
        values = np.where(pd.isna(values), "", values).astype(str)
    dtype = filled.dtype if _holds(filled.dtype, values) else np.result_type(filled, values)
    filled = filled.astype(dtype)
    filled[gaps] = values
    return np.ma.MaskedArray(filled) if isinstance(X, np.ma.MaskedArray) else filled


def _in_style(values: Array, dtype: Any) -> Array:
    """Text that spells numbers as numbers in a numeric column, and the reverse in a text one."""
    if dtype.kind in NUMBER_KINDS and values.dtype.kind == "O":
        parsed = [np.nan if value is None else cells.parse_number(value) for value in values]
        return values if None in parsed else np.array(parsed)
    if dtype.kind == "U" or isinstance(dtype, pd.StringDtype):
        spelt = [
            value if value is None or type(value) in (str, bool) else cells.parse_number(value)
            for value in values.tolist()
        ]
        return np.array([None if value is None else str(value) for value in spelt], object)
    return values


def _holds(dtype: Any, values: Array) -> bool:
    if dtype.kind not in NUMBER_KINDS or values.dtype.kind not in NUMBER_KINDS:
        return False
    with np.errstate(invalid="ignore"):
        return bool(dtype.kind == "f" or (values.astype(dtype) == values).all())
