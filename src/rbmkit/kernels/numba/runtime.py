"""What the Numba kernels share in a process: a thread pool, and word that they are compiling."""

import os
import sys
import threading
from typing import Any

import numba
import torch
from numba.core import event

from rbmkit.kernels.notice import announce_compilation

# Below about this many simple operations, waking a second thread costs more than it saves.
MIN_THREADED_WORK = 200_000


class _Pool:
    """Numba's thread pool, lent to one caller at a time and never to a forked child."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.local = threading.local()
        # On macOS, Numba's OpenMP runtime and torch's crash in one process.
        avoids_openmp = numba.config.THREADING_LAYER in ("tbb", "workqueue")
        self.usable = sys.platform != "darwin" or avoids_openmp
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_threads_to_the_parent)

    def _leave_threads_to_the_parent(self) -> None:
        # OpenMP's workers do not survive a fork: Numba would abort and torch would hang.
        self.usable = False
        torch.set_num_threads(1)

    def follow(self, n_threads: int) -> None:
        if getattr(self.local, "n_threads", None) != n_threads:
            numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
            torch.set_num_threads(n_threads)  # Starting Numba's pool overwrites torch's count.
            self.local.n_threads = n_threads


_POOL = _Pool()


def run_threaded(parallel: Any, serial: Any, arguments: tuple[Any, ...]) -> None:
    """Run a kernel's parallel build if the pool is free, and otherwise its serial one."""
    n_threads = torch.get_num_threads()
    if n_threads > 1 and _POOL.usable and _POOL.lock.acquire(blocking=False):
        try:
            _POOL.follow(n_threads)
            parallel(*arguments)
        finally:
            _POOL.lock.release()
    else:
        serial(*arguments)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Numba raises this event only when its cache has missed."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("rbmkit."):
            announce_compilation()

    def on_end(self, _ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
