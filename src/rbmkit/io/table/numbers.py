"""Numbers as people write them: decimal commas, thousands marks, signs and currencies."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# The usual case, less the shape 1.234, whose point may group thousands.
_SIMPLE = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d+(?:\.\d+)?", re.ASCII)
_INFINITE = re.compile(r"[+-]?(?:inf|infinity|∞)", re.IGNORECASE)
_CURRENCY = r"[$€£¥₹₩₽₺₪]|R\$|US\$|USD|EUR|GBP|CHF"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][+-]?\d+)?"
    rf" ?(?P<after>%|{_CURRENCY})?(?P<close>[-)])?",
    re.ASCII,
)
# Not NFKC, which would turn 10² into 102.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−–’\u00a0\u202f\u2009", "--'   "
)


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?P<gap>[{other}' ])\d{{3}}(?:(?P=gap)\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if other == "," else ""
    return re.compile(rf"(?:\d*|{thousands}{lakhs})(?:[{mark}]\d*)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Number(NamedTuple):
    """A cell's value under each decimal mark that fits it, and its percent or currency sign."""

    values: dict[str, float]
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def parse(cell: str) -> Number | None:
    """Reads one stripped cell; None if it is not a number."""
    if len(cell) < 400 and _SIMPLE.fullmatch(cell):
        value = float(cell)
        return Number({".": value} if "." in cell else {".": value, ",": value})
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    match = _DRESSED.fullmatch(cell) if len(cell) < 400 else None
    if match is None:
        infinite = _INFINITE.fullmatch(cell)
        return Number(dict.fromkeys(_GRAMMARS, float("inf"))) if infinite else None
    signs = "".join(match[part] or "" for part in ("open", "sign", "inner", "close"))
    if signs not in ("", "+", "-", "()") or (match["before"] and match["after"]):
        return None
    sign = "-" if signs in ("-", "()") else ""
    values = {}
    for mark, grammar in _GRAMMARS.items():
        fit = grammar.fullmatch(match["digits"])
        if fit and not (match["exponent"] and fit["gap"]):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            values[mark] = float(sign + digits + (match["exponent"] or ""))
    return Number(values, match["before"] or match["after"] or "") if values else None


def is_number(cell: str) -> bool:
    return bool(PLAIN.fullmatch(cell)) or parse(cell) is not None


def proven_marks(numbers: Iterable[Number | None]) -> set[str]:
    """The decimal marks that some number cannot do without: 1,5 proves a comma; 1,500 nothing."""
    return {next(iter(number.values)) for number in numbers if number and len(number.values) == 1}


def proves(mark: str, plain: str) -> bool:
    """The same for one mark, given plain numbers that are parted by spaces."""
    return mark in plain and mark in proven_marks(map(parse, plain.split()))


def without_sentinels(values: NDArray[Any], words: Iterable[str] | None) -> NDArray[Any]:
    """Turns numbers that stand for gaps, such as -999, into NaN."""
    parsed = filter(None, map(parse, words or ()))
    sentinels = [number.values.get(".", number.values.get(",")) for number in parsed]
    if not sentinels:
        return values
    gaps = np.isin(values, np.array(sentinels, values.dtype if values.dtype.kind == "f" else float))
    return np.where(gaps, np.nan, values) if gaps.any() else values
