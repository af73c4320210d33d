"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula."""

import re

from rbmkit.io.numbers import is_number

# Text that already starts with apostrophes gains one more, so that the escape can be undone.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")


def escape(cell: str) -> str:
    if not _FORMULA.match(cell) or cell.strip() in ("-", "+") or is_number(cell.strip()):
        return cell
    return "'" + cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
