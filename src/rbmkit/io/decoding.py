"""From bytes to text."""

import codecs
import re

from rbmkit.io.options import hint
from rbmkit.io.source import Log

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_WIDE = ("utf-16", "utf-32", "iso2022")
_SAMPLE = 65_536


def decode(raw: bytes, encoding: str | None, log: Log) -> str:
    """The text of a file, with every line end as a line feed."""
    chosen = encoding or _detect(raw)
    sample = raw[:_SAMPLE].decode("latin-1")
    controls = len(re.findall("[\x01-\x08\x0e-\x19\x1c-\x1e]", sample))
    if controls > len(sample) / 100 and not codecs.lookup(chosen).name.startswith(_WIDE):
        raise ValueError("it is neither text nor a format that rbmkit reads. Export it as CSV.")
    try:
        text = raw.decode(chosen)
    except LookupError:
        raise ValueError(f"{chosen!r} is not an encoding of text.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {chosen} text. If the file is text, name its encoding, such as "
            f"{hint('encoding', 'cp1251')}."
        ) from None
    if encoding is None and chosen != "utf-8":
        log.note(f"Read as {chosen} text; to change that, pass {hint('encoding', 'NAME')}.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _detect(raw: bytes) -> str:
    for mark, name in _MARKS:
        if raw.startswith(mark):
            return name
    sample = raw[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    if raw.isascii():
        return "utf-8"
    try:
        raw.decode("utf-8")
    except UnicodeDecodeError:
        # Western text has its accents in ones and twos. Longer runs are another script, and
        # some valid UTF-8 means damage; neither may pass as Windows-1252.
        if not re.search(rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]", raw):
            return "cp1252"
    return "utf-8"
