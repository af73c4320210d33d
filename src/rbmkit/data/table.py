"""One view of every container that users bring: rows in, checked chunks out."""

import mmap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from rbmkit.data import cells
from rbmkit.data.cells import NUMBER_KINDS, Array, Name, Origin, Selection
from rbmkit.data.hdf5 import BlockReader
from rbmkit.exceptions import DataWarning

_MEANT_AS_GAPS = "absent_entries_are_gaps"


class Table:
    """Rows and columns that stay where they are until ``take`` asks for some.

    ``dtypes`` has a dtype's name for each column, and ``is_text`` marks those that hold labels.
    """

    names: list[Name] | None = None
    index: Any = None
    frame: Any = None  # The data frame that was given, if ``is_frame``.
    is_frame = False
    is_sparse = False
    is_on_disk = False
    has_sparse_gaps = False  # If so, ``data`` is a CSR matrix of the observed cells.

    def __init__(self, data: Any) -> None:
        self.data = data
        _check_shape(tuple(data.shape))
        self.n_rows: int = data.shape[0]
        self.n_columns: int = data.shape[1]
        self.dtypes, self.is_text = self._column_types()

    def take(self, rows: Any) -> Any:
        """The rows at a slice or at indices, as an array or, from sparse input, a CSR matrix.

        Missing cells are NaN, or ``None`` or empty among text. Infinity is refused here, so that
        making a table costs no pass over its numbers.
        """
        if not isinstance(rows, slice):
            rows = cells.as_indices(rows, self.n_rows)
        elif rows.step not in (None, 1) or (rows.start or 0) < 0:
            rows = np.arange(*rows.indices(self.n_rows))
        chunk = self._read(rows)
        values = chunk.data if self.is_sparse else chunk
        if values.dtype.kind in "fO":
            is_float = values.dtype.kind == "f"
            infinite = np.isinf(values) if is_float else (values == np.inf) | (values == -np.inf)
            if infinite.any():
                entry = int(infinite.argmax())
                at = cells.stored_place(chunk, entry) if self.is_sparse else cells.first(infinite)
                raise Origin(self.names, rows).infinity(*at)
        return chunk

    def spans(self) -> Iterator[slice]:
        """Runs of rows that are small enough to ``take`` at once."""
        return cells.spans(self.n_rows, self.n_columns)

    def order(self, rows: Array | None, generator: np.random.Generator) -> Array:
        """A shuffle of the positions in ``rows`` (None for all), in which they read quickly."""
        order = cells.row_numbers(self.n_rows if rows is None else len(rows))
        generator.shuffle(order)
        return order

    def _read(self, rows: Selection) -> Any:
        return _plain(self.data[rows])

    def _column_types(self) -> tuple[list[str], Array]:
        return _uniform_types(self.data.dtype, self.n_columns)


class _ArrayTable(Table):
    def __init__(self, data: Array) -> None:
        super().__init__(data)
        owner: Any = data
        while isinstance(owner, np.ndarray):
            owner = owner.base
        self.is_on_disk = isinstance(owner, mmap.mmap)

    def _column_types(self) -> tuple[list[str], Array]:
        if self.data.dtype.kind != "O":
            return super()._column_types()
        dtypes = [
            cells.object_dtype(np.ma.compressed(column), cells.column_title(None, i))
            for i, column in enumerate(self.data.T)
        ]
        return dtypes, np.array(dtypes) == "object"


class _TensorTable(Table):
    def _read(self, rows: Selection) -> Any:
        chunk = self.data[rows if isinstance(rows, slice) else torch.tensor(rows)]
        return tensor_values(chunk)

    def _column_types(self) -> tuple[list[str], Array]:
        return _uniform_types(self._read(slice(0)).dtype, self.n_columns)


class _SparseTable(Table):
    is_sparse = True

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.data = data.tocsr()  # Only CSR reaches a row without a pass over all the others.

    def spans(self) -> Iterator[slice]:
        starts, most = self.data.indptr, max(1, cells.CHUNK_CELLS // cells.ENTRY_CELLS)
        cuts = np.searchsorted(starts, np.arange(0, starts[-1], most).astype(starts.dtype))
        edges = sorted({*cuts.tolist(), *range(0, self.n_rows, most), self.n_rows})
        return map(slice, edges[:-1], edges[1:])

    def _read(self, rows: Selection) -> Any:
        chunk = self.data[rows]
        if not chunk.has_canonical_format:
            chunk = chunk.copy()
            chunk.sum_duplicates()
        return chunk


class _HDF5Table(Table):
    is_on_disk = True

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._blocks = BlockReader(data)

    def order(self, rows: Array | None, generator: np.random.Generator) -> Array:
        return self._blocks.order(rows, generator)

    def _read(self, rows: Selection) -> Any:
        chunk = self.data[rows] if isinstance(rows, slice) else self._blocks.take(rows)
        return _plain(chunk.astype(bytes) if chunk.dtype.kind == "O" else chunk)


class _SparseFrameTable(_SparseTable):
    is_frame = True

    def __init__(self, frame: Any) -> None:
        self.frame, self.names, self.index = frame, _column_names(frame), frame.index
        super().__init__(sparse.csr_array(frame.sparse.to_coo()))

    def _column_types(self) -> tuple[list[str], Array]:
        return [dtype.subtype.name for dtype in self.frame.dtypes], np.zeros(self.n_columns, bool)


class _SparseGapsTable(Table):
    """A sparse frame whose absent entries are gaps, such as ratings. Chunks are dense."""

    is_frame = True
    has_sparse_gaps = True

    def __init__(self, frame: Any) -> None:
        self.frame, self.names, self.index = frame, _column_names(frame), frame.index
        super().__init__(observed_cells(frame))
        if pd.__version__.startswith("3.0.") and not frame.attrs.get(_MEANT_AS_GAPS):
            warnings.warn(
                "The absent entries of X count as gaps, since its fill value is NaN. In pandas "
                "3.0, from_spmatrix does that to zeros: if they are zeros, pass the SciPy matrix.",
                DataWarning,
                stacklevel=2,
            )

    def _read(self, rows: Selection) -> Any:
        entries = self.data[rows].tocoo()
        chunk = np.full(entries.shape, np.nan, self.data.dtype)
        chunk[entries.coords] = entries.data
        return chunk


class _FrameTable(Table):
    is_frame = True

    def __init__(self, data: Any) -> None:
        self.frame, self.names, self.index = data, _column_names(data), data.index
        super().__init__(data)
        dtypes = set(data.dtypes)
        self._has_objects = any(dtype.kind not in NUMBER_KINDS for dtype in dtypes)
        self._is_uniform = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)

    def _read(self, rows: Selection) -> Any:
        part = self.data.iloc[rows]
        if not self._has_objects:
            if self._is_uniform:
                return part.to_numpy()
            chunk = part.to_numpy(dtype=np.float64, na_value=np.nan)
            if not (np.abs(chunk) > cells.MAX_EXACT_INTEGER).any():
                return chunk
        return _plain(part.astype(object).to_numpy())

    def _column_types(self) -> tuple[list[str], Array]:
        known: dict[Any, str] = {}
        dtypes = []
        for i, dtype in enumerate(self.data.dtypes):
            if dtype.kind in NUMBER_KINDS:
                if dtype not in known:
                    known[dtype] = str(getattr(dtype, "subtype", dtype))
                dtypes.append(known[dtype])
            else:
                dtypes.append(
                    _series_dtype(self.data.iloc[:, i], cells.column_title(self.names, i))
                )
        return dtypes, np.isin(dtypes, ("object", "category", "str", "string"))


class _CodedFrameTable(_FrameTable):
    """Columns that share their categories, as sites and variants do: one array of codes."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._codes = np.column_stack([column.array.codes for _, column in data.items()])
        self._labels = np.array([*data.dtypes.iloc[0].categories.tolist(), None], dtype=object)

    def _read(self, rows: Selection) -> Any:
        return self._labels[self._codes[rows]]


def as_table(X: Any) -> Table:
    """View an array, nested lists, tensor, data frame, sparse matrix or HDF5 dataset as a table."""
    if isinstance(X, Table):
        return X
    if isinstance(X, np.ndarray):
        return _ArrayTable(X if isinstance(X, np.ma.MaskedArray) else np.asarray(X))
    if isinstance(X, torch.Tensor):
        return _TensorTable(X.detach()) if X.layout is torch.strided else _from_sparse_tensor(X)
    if isinstance(X, pd.DataFrame):
        return _frame_table(X)
    if sparse.issparse(X):
        return _SparseTable(X)
    if type(X).__module__.startswith("h5py") and hasattr(X, "chunks"):
        return _HDF5Table(X)
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):  # Polars and Arrow.
        return _FrameTable(X.to_pandas())
    if isinstance(X, Sequence) and not isinstance(X, str | bytes):
        return _ArrayTable(_from_lists(X))
    if hasattr(X, "__array__"):
        return _ArrayTable(np.asarray(X))
    hint = " To read a file, use rbmkit.read." if hasattr(X, "__fspath__") or type(X) is str else ""
    raise TypeError(
        f"X must be an array, data frame, tensor or sparse matrix, not a {type(X).__name__}.{hint}"
    )


def sparse_frame(matrix: Any, names: Any = None, index: Any = None, *, fill: float = 0) -> Any:
    """A SciPy matrix as a sparse data frame whose absent entries are ``fill``."""
    parts = pd.DataFrame.sparse.from_spmatrix(sparse.csc_matrix(matrix))
    columns = [part.array for _, part in parts.items()]
    for column in columns:  # from_spmatrix's own choice depends on the version of pandas.
        column.fill_value = matrix.dtype.type(fill).item()
    frame = pd.DataFrame(dict(enumerate(columns)), index=index, copy=False)
    frame.columns = parts.columns if names is None else names
    return frame


def sparse_with_gaps(matrix: Any, names: Any = None, index: Any = None) -> Any:
    """A SciPy matrix as a sparse data frame whose absent entries are gaps."""
    floats = matrix.astype(np.promote_types(matrix.dtype, np.float32))
    frame = sparse_frame(floats, names, index, fill=np.nan)
    frame.attrs[_MEANT_AS_GAPS] = True
    return frame


def observed_cells(frame: Any) -> Any:
    """The stored cells of a sparse frame that are not NaN, zeros included, as a CSR matrix."""
    columns = [column.array for _, column in frame.items()]
    values = np.concatenate([column.sp_values for column in columns])
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    places = np.repeat(np.arange(len(columns)), [column.npoints for column in columns])
    seen = ~np.isnan(values)
    return sparse.csr_array((values[seen], (rows[seen], places[seen])), frame.shape)


def _frame_table(frame: Any) -> Table:
    dtypes = list(frame.dtypes)
    if frame.size and all(
        isinstance(dtype, pd.SparseDtype) and dtype.subtype.kind in NUMBER_KINDS for dtype in dtypes
    ):
        if all(pd.notna(dtype.fill_value) and dtype.fill_value == 0 for dtype in dtypes):
            return _SparseFrameTable(frame)
        if all(pd.isna(dtype.fill_value) and dtype.subtype.kind == "f" for dtype in dtypes):
            return _SparseGapsTable(frame)
    categories = [getattr(dtype, "categories", None) for dtype in dtypes]
    if frame.size and all(
        declared is not None and declared is categories[0] for declared in categories
    ):
        return _CodedFrameTable(frame)
    return _FrameTable(frame)


def _column_names(frame: Any) -> list[Name]:
    names = [name if type(name) is int else str(name) for name in frame.columns.tolist()]
    repeated = [repr(name) for name, n in Counter(map(str, names)).items() if n > 1]
    if repeated:
        raise ValueError(
            f"X has several columns called {cells.listing(repeated)}. Give each its own name."
        )
    return names


def _check_shape(shape: tuple[int, ...]) -> None:
    if shape[:1] == (0,):
        raise ValueError(
            f"X is empty: it has 0 sample(s) (shape={shape}) while a minimum of 1 is required."
        )
    if len(shape) < 2:
        raise ValueError(
            f"Expected a 2D array of rows, got a {len(shape)}D array of shape {shape}. Reshape "
            "your data with X.reshape(1, -1) if it is one row, or X.reshape(-1, 1) if one column."
        )
    if len(shape) > 2:
        raise ValueError(
            f"Expected a 2D array of rows, got a {len(shape)}D array of shape {shape}. Reshape "
            "your data with X.reshape(len(X), -1)."
        )
    if shape[1] == 0:
        raise ValueError(
            f"X is empty: it has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def _uniform_types(dtype: Any, n_columns: int) -> tuple[list[str], Array]:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts a column each.")
    if dtype.kind in "Mm":
        raise cells.dates_error("X")
    if dtype.kind not in NUMBER_KINDS + "USTO":
        raise TypeError(f"X has dtype {dtype}, but it must hold numbers or text.")
    is_text = dtype.kind not in NUMBER_KINDS
    return ["str" if is_text else dtype.name] * n_columns, np.full(n_columns, is_text)


def _series_dtype(series: Any, title: str) -> str:
    dtype = series.dtype
    if dtype.kind in "Mm":
        raise cells.dates_error(title)
    if isinstance(dtype, pd.StringDtype):
        return str(dtype.name)
    if isinstance(dtype, pd.CategoricalDtype):
        cells.object_dtype(dtype.categories.to_numpy(dtype=object), title)
        return "category"
    return cells.object_dtype(series.to_numpy(dtype=object), title)


def _plain(chunk: Any) -> Array:
    """A chunk with no mask, no bytes, and ``None`` for each missing object."""
    if isinstance(chunk, np.ma.MaskedArray):
        values, mask = _plain(chunk.data), np.ma.getmaskarray(chunk)
        gap: Any = np.nan if values.dtype.kind in NUMBER_KINDS else None
        return np.where(mask, gap, values)
    if chunk.dtype.kind == "S":
        return np.strings.decode(chunk, "utf-8", "replace")
    if chunk.dtype.kind in "OT":
        chunk = chunk.astype(object)
        chunk[pd.isna(chunk)] = None
    return np.asarray(chunk)


def tensor_values(tensor: torch.Tensor) -> Array:
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4  # NumPy lacks bfloat16.
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _from_sparse_tensor(tensor: torch.Tensor) -> Table:
    _check_shape(tuple(tensor.shape))
    entries = tensor.detach().to_sparse_coo().coalesce().cpu()
    places = tuple(entries.indices().numpy())
    return _SparseTable(sparse.csr_array((tensor_values(entries.values()), places), tensor.shape))


def _from_lists(rows: Sequence[Any]) -> Array:
    try:
        array = np.asarray(rows)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        odd = next((i for i, length in enumerate(lengths) if length != lengths[0]), None)
        if odd is None:
            raise ValueError("X is ragged: each cell must be one number or one string.") from None
        raise ValueError(
            f"X is ragged: row {odd} has {lengths[odd]} values, but row 0 has {lengths[0]}. "
            "Give every row the same length, with NaN for missing values."
        ) from None
    # NumPy would spell out the numbers and NaNs that stand beside text.
    return np.array(rows, dtype=object) if array.dtype.kind == "U" else array
