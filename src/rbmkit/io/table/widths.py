"""How many cells each line of a text has, which pandas does not tell.

A set of bytes is held as bits, 64 to a word, so that each step takes little of the parser's time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.io.options import WHITESPACE

Bits = NDArray[Any]  # Of uint64.


def measure(text: bytes, start: int, end: int, delimiter: str) -> tuple[NDArray[Any], ...]:
    """Each line's end, its width, whether that may be wrong, and its first byte.

    The width is right if each pair of quotes encloses a whole cell.
    """
    codes = np.frombuffer(text, np.uint8)[start:end]
    ends = np.flatnonzero(codes == ord("\n"))
    marks = delimiters = _places(codes, delimiter)
    if delimiter == WHITESPACE:  # A cell's last byte stands for it.
        spaces = delimiters | _places(codes, "\t") | _places(codes, "\n")
        marks = _before(spaces) & ~spaces
    is_odd = np.full(len(ends), not delimiter.isascii())
    if text.find(b'"', start, end) >= 0:
        quotes, breaks = _places(codes, '"'), _places(codes, "\n")
        # A quote left open is closed at the end of its line, so that later lines are not upset.
        is_open, toggles = _count_by_line(quotes, ends) % 2 == 1, quotes.copy()
        np.bitwise_or.at(toggles, ends[is_open] >> 6, 1 << (ends[is_open] & 63).astype("u8"))
        inside, edges = _running_parity(toggles), quotes | delimiters | breaks
        edges[-1] |= 1 << 63  # Padding or the last break, which wraps round to before byte 0.
        stray = quotes & ~((inside & _after(edges)) | (~inside & _before(edges)))
        is_odd |= is_open | (_count_by_line(stray, ends) > 0)
        marks = marks & ~inside
    widths = _count_by_line(marks, ends) + (delimiter != WHITESPACE)
    return start + ends, widths, is_odd, codes[np.append(0, ends[:-1] + 1)]


def _places(codes: NDArray[np.uint8], character: str) -> Bits:
    packed = np.packbits(codes == character.encode()[0], bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


def _after(bits: Bits) -> Bits:
    return (bits << 1) | (np.roll(bits, 1) >> 63)


def _before(bits: Bits) -> Bits:
    return (bits >> 1) | (np.roll(bits, -1) << 63)


def _running_parity(bits: Bits) -> Bits:
    """The places with an odd number of the set up to and including them."""
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits ^ (bits << shift)
    is_flipped = np.append(0, (bits[:-1] >> 63).cumsum() % 2) > 0
    return np.where(is_flipped, ~bits, bits)


def _count_by_line(bits: Bits, ends: NDArray[Any]) -> NDArray[Any]:
    """How many of the set each line has, up to and including its end."""
    through = np.bitwise_count(bits).cumsum(dtype=int)[ends >> 6]
    beyond = np.bitwise_count(bits[ends >> 6] >> (ends & 63).astype("u8") >> 1)
    return np.asarray(np.diff(through - beyond, prepend=0))
