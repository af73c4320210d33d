"""The wanted matrix of a MATLAB file."""

import io
import math
import struct
import warnings
import zlib
from contextlib import suppress
from typing import IO, Any

from rbmkit.io import guards
from rbmkit.io.arrays import pick
from rbmkit.io.containers import Blob
from rbmkit.io.guards import check_size, parsing
from rbmkit.io.hdf5 import MATLAB_NUMBERS, load_hdf5
from rbmkit.io.source import Log

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
# The type codes of integers, floats and UTF-8, which are all that a numeric matrix holds.
_PLAIN_TYPES = frozenset((1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16))


def load_mat(blob: Blob, key: str | None, log: Log) -> Any:
    from scipy.io import matlab

    if blob.read(10) == b"MATLAB 7.3":
        return load_hdf5(blob, key, log)
    # SciPy merely warns of number formats that it will misread.
    strictly = warnings.catch_warnings(action="error", category=UserWarning)
    with parsing("a MATLAB file"), blob.open() as stream, strictly:
        has_tags = matlab.matfile_version(stream)[0] > 0
        parts = matlab.varmats_from_mat(stream) if has_tags else [("all", stream)]
        found: dict[str, Any] = {}
        for part in (part for name, part in parts if name):  # The nameless one serves objects.
            with suppress(TypeError):  # Strings, tables and other objects have no shape.
                found |= {
                    v[0]: (*v[1:], part) for v in matlab.whosmat(part) if v[2] in MATLAB_NUMBERS
                }
    name = pick({name: variable[0] for name, variable in found.items()}, key, log)
    shape, kind, part = found[name]
    check_size(8 * max(shape) if kind == "sparse" else math.prod(shape))
    quietly = warnings.catch_warnings(action="ignore")
    with parsing("a MATLAB file"), blob.open() as stream, quietly:
        checked = _checked(part.getvalue()) if has_tags else stream
        return matlab.loadmat(checked, variable_names=[name])[name]


def _checked(content: bytes) -> IO[bytes]:
    """One variable, uncompressed and with sound tags: SciPy crashes the process on others."""
    header, element = content[:_HEADER_BYTES], content[_HEADER_BYTES:]
    tag, unpacker = struct.Struct("<II" if header.endswith(b"IM") else ">II"), None
    if tag.unpack_from(element)[0] == _COMPRESSED:
        unpacker = zlib.decompressobj()
        element = unpacker.decompress(element[tag.size :], guards.MAX_UNPACKED_BYTES + 1)
    check_size(len(element))
    if tag.unpack_from(element)[0] != _MATRIX or (unpacker and not unpacker.eof):
        raise ValueError("a variable is incomplete")
    # SciPy takes the first part, the flags, to be two words whatever its tag says.
    offset = 3 * tag.size
    for _ in range(6):  # Shape, name, two sparse indices, real and imaginary parts.
        if offset >= len(element):
            break
        kind, size = tag.unpack_from(element, offset)
        if kind & 0xFFFF not in _PLAIN_TYPES:
            raise ValueError("a variable has a part of unknown type")
        is_small = kind > 0xFFFF  # Such a part lies inside its own tag.
        offset += tag.size + (0 if is_small else size + -size % 8)
    return io.BytesIO(header + element)
