"""Loading the one wanted array of an .npy, .npz, Matrix Market, MATLAB or HDF5 file."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from rbmkit.io.containers import Blob
from rbmkit.io.guards import check_size, check_width, parsing, require
from rbmkit.io.matlab import checked_variable
from rbmkit.io.options import hint, listed, quoted
from rbmkit.io.source import Log

LAZY_FROM_BYTES = 2**28
_MATLAB_NUMBERS = {"double", "single", "logical", "sparse"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
Shape = tuple[int, ...]


def load_npy(blob: Blob, key: str | None, log: Log) -> Any:
    with blob.open() as stream:
        shape, dtype = _npy_header(stream)
    _refuse_objects(dtype)
    n_bytes = math.prod(shape) * dtype.itemsize
    if isinstance(blob.content, Path) and n_bytes >= LAZY_FROM_BYTES:
        with parsing("an .npy file"):
            return np.load(blob.content, mmap_mode="r", allow_pickle=False)
    check_size(n_bytes)
    with parsing("an .npy file"), blob.open() as stream:
        return np.load(stream, allow_pickle=False)


def load_npz(blob: Blob, key: str | None, log: Log) -> Any:
    headers = {}
    with parsing("an .npz file"), blob.open() as stream, zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                headers[name.removesuffix(".npy")] = _npy_header(member)
    sizes = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in headers.items()}
    if key is None and {"format", "shape", "data"} <= headers.keys():
        check_size(sum(sizes.values()))
        with parsing("a sparse .npz file"), blob.open() as stream:
            return sp.load_npz(stream)
    name = _pick({name: shape for name, (shape, _) in headers.items()}, key, log)
    _refuse_objects(headers[name][1])
    check_size(sizes[name])
    with parsing("an .npz file"), blob.open() as stream:
        return np.load(stream, allow_pickle=False)[name]


def load_mtx(blob: Blob, key: str | None, log: Log) -> Any:
    # SciPy's parser can crash the process on a NUL or on a last line that has no end.
    content = blob.read() + b"\n"
    # It also reads 1,5 as 1.
    if b"," in content and (comma := re.search(rb"(?m)^[^%,\n]*,", content)):
        line = content.count(b"\n", 0, comma.end()) + 1
        raise ValueError(f"line {line} has a comma. Matrix Market takes spaces and decimal points.")
    with parsing("a Matrix Market file"):
        if b"\0" in content:
            raise ValueError("it holds NUL bytes")
        n_rows, n_columns, n_entries, *_ = scipy.io.mminfo(io.BytesIO(content))
    check_width(n_columns, table=False)
    check_size(8 * max(n_rows, n_entries))
    with parsing("a Matrix Market file"), warnings.catch_warnings(action="ignore"):
        return scipy.io.mmread(io.BytesIO(content))


def load_mat(blob: Blob, key: str | None, log: Log) -> Any:
    if blob.read(10) == b"MATLAB 7.3":
        return load_hdf5(blob, key, log)
    # SciPy merely warns of number formats that it will misread.
    strictly = warnings.catch_warnings(action="error", category=UserWarning)
    with parsing("a MATLAB file"), blob.open() as stream, strictly:
        variables = scipy.io.whosmat(stream)
    numeric = [variable for variable in variables if variable[2] in _MATLAB_NUMBERS]
    name = _pick({name: shape for name, shape, _ in numeric}, key, log)
    shape, kind = next(variable[1:] for variable in numeric if variable[0] == name)
    check_size(8 * max(shape) if kind == "sparse" else math.prod(shape))
    with blob.open() as stream, warnings.catch_warnings(action="ignore"):
        variable = checked_variable(stream, name)
        with parsing("a MATLAB file"):
            return scipy.io.loadmat(variable, variable_names=[name])[name]


def load_hdf5(blob: Blob, key: str | None, log: Log) -> Any:
    h5py = require("h5py")
    with ExitStack() as stack:
        with parsing("an HDF5 file"):
            place = blob.content if isinstance(blob.content, Path) else blob.open()
            file = stack.enter_context(h5py.File(place, "r"))
            shapes = _hdf5_shapes(file, h5py)
            by_pandas = any("pandas_type" in file[name].parent.attrs for name in shapes)
        if by_pandas:
            raise ValueError("it is a pandas store, which may hold pickles. Save it as Parquet.")
        name = _pick(shapes, key and key.strip("/"), log)
        with parsing("an HDF5 file"):
            node = file[name]
            is_sparse, by_matlab = isinstance(node, h5py.Group), "MATLAB_class" in node.attrs
            parts = list(node.values()) if is_sparse else [node]
            n_bytes = sum(part.nbytes for part in parts)
            elsewhere = any(part.external or part.is_virtual for part in parts)
            is_matrix = not is_sparse and node.ndim == 2 and node.dtype.kind in "biuf"
        if elsewhere:
            raise ValueError(f"{quoted(name)} is stored in other files. Save it in one file.")
        if n_bytes >= LAZY_FROM_BYTES and is_matrix and not by_matlab:
            stack.pop_all()  # The file stays open for as long as the data set is in use.
            return node
        check_size(n_bytes)
        with parsing("an HDF5 file"):
            if is_sparse:
                return _hdf5_sparse(node, shapes[name])
            # MATLAB stores columns first, so HDF5 sees its axes in reverse.
            return node[()].T if by_matlab else node[()]


def _hdf5_shapes(file: Any, h5py: Any) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    sparse: list[str] = []

    def visit(name: str, node: Any) -> None:
        kind = node.attrs.get("MATLAB_class", b"double")
        numeric = (kind.decode() if isinstance(kind, bytes) else kind) in _MATLAB_NUMBERS
        if name.startswith(("#", *sparse)) or not numeric:
            return
        if isinstance(node, h5py.Dataset):
            shape = node.shape or ()
            shapes[name] = shape[::-1] if "MATLAB_class" in node.attrs else shape
        elif "MATLAB_sparse" in node.attrs:
            shapes[name] = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
            sparse.append(name + "/")
        elif node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):  # AnnData
            shapes[name] = tuple(map(int, node.attrs["shape"]))
            sparse.append(name + "/")

    file.visititems(visit)
    return shapes


def _hdf5_sparse(group: Any, shape: Shape) -> Any:
    parts = (
        ("data", "ir", "jc") if "MATLAB_sparse" in group.attrs else ("data", "indices", "indptr")
    )
    by_rows = group.attrs.get("encoding-type") == "csr_matrix"
    return (sp.csr_array if by_rows else sp.csc_array)(tuple(group[p][()] for p in parts), shape)


def _npy_header(stream: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
    npy: Any = np.lib.format
    with parsing("an .npy file"), warnings.catch_warnings(action="ignore"):
        is_first = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            stream
        )
    return shape, dtype


def _refuse_objects(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which could run code and are never loaded. Save "
            "an array of numbers, or a CSV or Parquet table."
        )


def _pick(shapes: Mapping[str, Shape], key: str | None, log: Log) -> str:
    """The array that `key` names, or else the only one, or the only matrix among vectors."""
    if not shapes:
        raise ValueError("it holds no array of numbers.")
    if key in shapes:
        return str(key)
    matrices = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) > 1]
    candidates = matrices or list(shapes)
    if key is None and len(candidates) == 1:
        if len(shapes) > 1:
            others = [name for name in shapes if name != candidates[0]]
            log.warn(f"Read the matrix {quoted(candidates[0])} and left out {listed(others)}.")
        return candidates[0]
    held = listed([f"{name} {'x'.join(map(str, shape))}" for name, shape in shapes.items()], 12)
    problem = "it holds several arrays" if key is None else f"it has no array {quoted(key)}, only"
    raise ValueError(f"{problem}: {held}. Choose one, as in {hint('key', candidates[0])}.")
