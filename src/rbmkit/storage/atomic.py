"""Write a file so that a crash or a full disk never harms the one that is there."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

# What a scheduler sends, and what a closing terminal does. Windows has only the first.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, which takes its place if the block succeeds.

    The temporary name ends as ``path`` does, for writers that go by the extension. A new file
    gets the permissions of the umask, and a replaced one keeps its own.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"Cannot write {given}: it is a folder. Give a file name.")
    if given.exists() and not given.is_file():  # A pipe or a device must stay what it is.
        yield given
        return
    target = given.resolve()  # A symbolic link keeps pointing at the file.
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {given}: the folder {target.parent} does not exist. Create it first."
        )
    temporary = target.with_name(f".tmp-{secrets.token_hex(6)}-{target.name[-50:]}")
    with _exiting_on_signals():
        try:
            _create(temporary, given)
            yield temporary
            _sync(temporary, os.O_RDWR)
            with suppress(OSError):  # There may be no old file, or no modes on this file system.
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    with suppress(OSError):  # Not every system can sync a folder.
        _sync(target.parent, os.O_RDONLY)


def _create(temporary: Path, given: Path) -> None:
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write {given}: {error.strerror}.") from error


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """A signal that would end the process at once raises ``SystemExit``, so cleanup can run."""

    def leave(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [
        code for code in ENDING_SIGNALS if is_main and signal.getsignal(code) is signal.SIG_DFL
    ]
    try:
        for number in fatal:
            signal.signal(number, leave)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
