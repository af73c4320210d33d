"""From a loaded array to a matrix with one example a row."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from rbmkit.io import selection
from rbmkit.io.guards import check_size, check_width, parsing
from rbmkit.io.options import Expected, ReadOptions
from rbmkit.io.source import Log, Source
from rbmkit.io.tables import read_grid, without_sentinels
from rbmkit.io.typed import grid_of_frame


def read_array(array: Any, options: ReadOptions, expected: Expected | None, log: Log) -> Source:
    shape = tuple(getattr(array, "shape", ()))
    if not shape or 0 in shape:
        raise ValueError(f"it holds no rows of data: its array has shape {shape}.")
    if array.dtype.names and len(shape) == 1:
        with parsing("a table of plain records"):
            frame = pd.DataFrame(array)
        return read_grid(grid_of_frame(frame), options, expected, log)
    if array.dtype.kind not in "biufSU":
        raise ValueError(f"its array holds {array.dtype}; rbmkit reads real numbers and text.")
    width = math.prod(shape[1:])
    check_width(width, table=array.dtype.kind in "SU")
    if len(shape) != 2:
        array = array.reshape(shape[0], width)
        log.warn(f"Read the array of shape {shape} as {shape[0]:,} rows of {width:,} columns.")
    if array.dtype.kind in "SU":
        grid = grid_of_frame(pd.DataFrame(array.astype(object)), named=False)
        grid.text.clear()
        return read_grid(grid, options, expected, log)

    if sp.issparse(array):
        array = _checked_sparse(array)
    elif not array.dtype.isnative:
        array = _in_memory(array).astype(array.dtype.newbyteorder("="))
    if options.missing:
        if sp.issparse(array):
            array.data = without_sentinels(array.data, options)
        else:
            array = without_sentinels(_in_memory(array), options)
    data = _select(array, options, expected, log)
    is_image = len(shape) in (3, 4) and data.shape[1] == width
    return Source(data, image_shape=shape[1:] if is_image else None)


def _checked_sparse(matrix: Any) -> Any:
    check_size(8 * matrix.shape[0])
    with parsing("a valid sparse matrix"):
        if hasattr(matrix, "check_format"):  # An index out of range would crash SciPy later.
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("its index pointers fall")
        return sp.csr_array(matrix)


def _in_memory(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or isinstance(array, np.memmap):
        check_size(array.nbytes)
    return np.asarray(array)


def _select(matrix: Any, options: ReadOptions, expected: Expected | None, log: Log) -> Any:
    """Chooses columns as for a table with no header, and names them in the same way."""
    width = matrix.shape[1]
    choosing = options.columns is not None or bool(options.drop)
    if not choosing and (expected is None or expected.names is None):
        if expected is not None:
            selection.check_count(width, expected)
        return matrix
    names = selection.default_names(width)
    picked = selection.chosen(names, options)
    labels = [names[position] for position in picked]
    if expected is not None:
        picked = selection.for_model(names, picked, expected, log, named=False) or picked
        selection.check_count(len(picked), expected)
        labels = list(expected.names or ())
    if picked != list(range(width)):
        matrix = (matrix if sp.issparse(matrix) else _in_memory(matrix))[:, picked]
    if labels and type(matrix) is np.ndarray:
        return pd.DataFrame(matrix, columns=labels, copy=False)
    return matrix
