"""Checking a MATLAB variable's framing, since SciPy crashes the process on a damaged one."""

import io
import struct
import zlib
from typing import IO

from scipy.io.matlab import matfile_version, varmats_from_mat

from rbmkit.io import guards
from rbmkit.io.guards import check_size, parsing

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
# The type codes of integers, floats and UTF-8, which are all that a numeric matrix holds.
_PLAIN_TYPES = frozenset((1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16))


def checked_variable(stream: IO[bytes], name: str) -> IO[bytes]:
    """A file that holds the one numeric variable, uncompressed, with sound element tags."""
    with parsing("a MATLAB file"):
        if matfile_version(stream)[0] == 0:  # Version 4 has no tags.
            return stream
        content = next(part for found, part in varmats_from_mat(stream) if found == name).read()
        header, element = content[:_HEADER_BYTES], content[_HEADER_BYTES:]
        tag = struct.Struct("<II" if header.endswith(b"IM") else ">II")
        unpacker = None
        if tag.unpack_from(element)[0] == _COMPRESSED:
            unpacker = zlib.decompressobj()
            element = unpacker.decompress(element[tag.size :], guards.MAX_UNPACKED_BYTES + 1)
    check_size(len(element))
    with parsing("a MATLAB file"):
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
