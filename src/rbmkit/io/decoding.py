"""From bytes in any usual encoding to UTF-8."""

import re
from contextlib import suppress

from charset_normalizer import from_bytes

from rbmkit.io.options import hint
from rbmkit.io.source import Log

_SAMPLE = 65_536
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1e]")
# Long runs of accents are another script, and some valid UTF-8 means damage.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def as_utf8(raw: bytes, encoding: str | None, log: Log) -> bytes:
    """A text with no byte-order mark and no NUL, and with a line feed at the end of each line."""
    chosen = encoding or _detect(raw)
    try:
        text = raw if chosen == "utf-8" and encoding is None else raw.decode(chosen).encode()
    except LookupError:
        raise ValueError(f"{chosen!r} is not an encoding of text.") from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(
            f"line {line} is not {chosen.replace('_', '-')} text. If the file is text, name its "
            f"encoding, such as {hint('encoding', 'cp1251')}."
        ) from None
    if encoding is None and not chosen.endswith("8"):
        log.note(f"Read as {chosen} text; to change that, pass {hint('encoding', 'NAME')}.")
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = text.replace(b"\0", b"").removeprefix("\ufeff".encode()).removesuffix(b"\x1a")
    return text if text.endswith(b"\n") else text + b"\n"


def _detect(raw: bytes) -> str:
    """The library tells UTF-16 and UTF-32 apart. Other text is UTF-8, or else Windows-1252.

    Left to choose among all of them, it reads some short ASCII tables as Chinese.
    """
    sample = raw[:_SAMPLE]
    if sample.count(0) > len(sample) / 8 or sample[:1] >= b"\xfe":
        # Tables are far from the prose that its default threshold expects.
        if best := from_bytes(raw, cp_isolation=_WIDE, threshold=2).best():
            return best.encoding
    elif len(_CONTROL.findall(sample)) <= len(sample) / 100:
        with suppress(UnicodeDecodeError):
            if raw.isascii() or raw.decode():
                return "utf-8"
        # Unlike "utf-8", this spelling makes `as_utf8` decode, fail and name the faulty line.
        return "utf_8" if _NOT_WESTERN.search(raw) else "cp1252"
    raise ValueError("it is neither text nor a format that rbmkit reads. Export it as CSV.")
