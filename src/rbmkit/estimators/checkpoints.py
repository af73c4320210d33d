"""Saving a run as it goes, and when it is told to stop."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

SECONDS_BETWEEN_SAVES = 60.0


class Checkpoints:
    """Inside this context, SIGINT and SIGTERM wait for the next ``poll``, which saves and exits."""

    def __init__(self, save: Callable[[], None], interval: float) -> None:
        self.save, self.interval = save, interval
        self._saved_at = time.monotonic()
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error is None:
            self._save_and_obey()

    def _note(self, number: int, _frame: FrameType | None) -> None:
        self._signal = number

    def poll(self) -> None:
        """Call whenever the state is whole."""
        if self._signal is not None or time.monotonic() - self._saved_at >= self.interval:
            self._save_and_obey()

    def _save_and_obey(self) -> None:
        self.save()
        self._saved_at = time.monotonic()
        if self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self._signal is not None:
            raise SystemExit(128 + self._signal)
