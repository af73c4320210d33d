"""Notes, warnings and errors: plain lines on standard error, in the command line's terms."""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO, cast

from rbmkit.cli.training_flags import FLAG_OF
from rbmkit.exceptions import RBMWarning

_LOG = logging.getLogger("rbmkit")
_FLAGS = FLAG_OF | {
    "beta": "--beta",
    "gaps": "--gaps",
    "given": "--given",
    "image_shape": "--image-shape",
    "method": "--method",
    "resume": "--resume",
    "n_samples": "-n",
    "n_steps": "--steps",
    "sample_weight": "--weights",
}
_NO_MEMORY = "can't allocate memory|not enough memory|out of memory"
_PYTHON_VALUE = r"""\[[^\]]*\]|'[^']*'|"[^"]*"|\w+"""
# Quoted text is the user's own, such as a column that happens to be called learning_rate.
_TERMS = re.compile(
    rf"\b\w+(?:=(?:{_PYTHON_VALUE}))? \((?P<hint>--[\w-]+(?: \"[^\"]*\"| [^\s)]+)?)\)"
    r"|(?<!\w)'[^']*'"
    r"|(?<= at )row (?P<row>\d+)"
    r"""|(?<![\w./-])(?P<name>\w+)(?:=["']?(?P<value>\w+(?:[.:]\d+)?)["']?|(?![\w/]|\.\w))"""
)


def in_flags(message: str) -> str:
    """A message of the library, with flags where it names Python's arguments."""

    def translated(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if found["row"]:  # Python counts from 0, and a person with a file open from 1.
            return f"data row {int(found['row']) + 1}"
        if found["hint"]:
            is_bare = "=" in found[0] and " " not in found["hint"] and '"' in found[0]
            return found["hint"] + (" " + found[0].split('"')[1] if is_bare else "")
        if name == "X" and message.startswith((" has ", " lacks ", " like "), found.end()):
            return "the data" if found.start() else "The data"
        is_argument = value or "_" in (name or "") or message.startswith(" must ", found.end())
        if name not in _FLAGS or not is_argument:
            return found[0]
        return _FLAGS[name] + (f" {value}" if value not in (None, "True") else "")

    return _TERMS.sub(translated, message)


def printable(text: str) -> str:
    """Spells out control characters, which a label in a file could use to drive the terminal."""
    return re.sub(r"[\0-\t\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(message: str) -> None:
    note(f"Warning: {in_flags(message)}")


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so in a RuntimeError, whose words differ between the CPU and a GPU."""
    is_torch = isinstance(error, RuntimeError) and re.search(_NO_MEMORY, str(error))
    return bool(is_torch) or isinstance(error, MemoryError)


def error(cause: BaseException) -> None:
    message = str(cause)
    if is_out_of_memory(cause):
        message = "There is not enough memory. Use fewer rows, columns or hidden units."
    elif isinstance(cause, OSError) and cause.strerror:
        message = f"{cause.filename}: " * bool(cause.filename) + f"{cause.strerror}."
    note(f"Error: {in_flags(message)}")


def discard(stream: TextIO) -> None:
    """Sends what a broken stream still holds, and all that follows, nowhere."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class _Expendable:
    """A stream that falls silent when its reader goes away."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            discard(self._stream)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def expendable_notes() -> redirect_stderr[TextIO]:
    """Lets the work go on when standard error breaks, as it does in `2>&1 | head`."""
    return redirect_stderr(cast(TextIO, _Expendable(sys.stderr)))


@contextmanager
def hushed() -> Iterator[None]:
    """Drops notes and warnings. An error is printed after this has ended, so it still shows."""
    with redirect_stderr(io.StringIO()):
        yield


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning once, without the file and line that gave it."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            warn(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", RBMWarning)
        warnings.showwarning = show
        yield


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(in_flags(record.getMessage()))


@contextmanager
def plain_log() -> Iterator[None]:
    """Shows as notes what the library says of its own doings."""
    handler, level = _Notes(), _LOG.level
    _LOG.addHandler(handler)
    try:
        yield
    finally:
        _LOG.removeHandler(handler)
        _LOG.setLevel(level)


def verbosity(is_quiet: bool) -> int:
    """An estimator's ``verbose``. Quiet also hushes the library's log, but not its warnings."""
    if is_quiet:
        _LOG.setLevel(logging.ERROR)
    return int(not is_quiet)
