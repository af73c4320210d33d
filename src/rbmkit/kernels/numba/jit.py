"""Compilation, caching and threading of the Numba kernels, in one place."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

from rbmkit.kernels.numba import runtime

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-adds and reordered sums vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
_EXACT_OPTIONS = {**_OPTIONS, "fastmath": {"contract"}}

prange: Callable[..., range] = numba.prange


@functools.cache
def _sources_digest(module_name: str) -> str:
    """A hash of a kernel module's source and of every kernel module that it imports from."""
    source = Path(sys.modules[module_name].__file__ or "").read_bytes()
    imported = re.findall(rb"^from (rbmkit\.kernels\.[\w.]+) import", source, re.MULTILINE)
    parts = [_sources_digest(name.decode()).encode() for name in imported]
    return hashlib.sha256(b"".join([source, *parts])).hexdigest()[:10]


def _compile(function: Callable[..., Any], *, parallel: bool) -> Any:
    # Numba keys its cache by name and by the one file that defines a function. The digest in
    # the name makes it notice edits to helpers in other files.
    source = cast(FunctionType, function)
    copy = FunctionType(source.__code__, source.__globals__, source.__name__, source.__defaults__)
    mode = "threaded" if parallel else "serial"
    copy.__qualname__ = f"{source.__qualname__}_{mode}_{_sources_digest(source.__module__)}"
    try:
        return numba.njit(copy, parallel=parallel, cache=True, **_OPTIONS)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(copy, parallel=parallel, **_OPTIONS)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. Its sums may be reordered.

    It is inlined. A call would reach one build of it in the process that compiles, and another,
    which rounds differently, in those that load the cache.
    """
    return cast(Function, numba.njit(function, forceinline=True, **_OPTIONS))


def scalar(function: Function) -> Function:
    """Compile a scalar function, inlined so that loops over it vectorise. Order is kept."""
    return cast(Function, numba.njit(function, forceinline=True, **_EXACT_OPTIONS))


def serial(function: Function) -> Function:
    """Compile a kernel that runs on the calling thread."""
    return cast(Function, _compile(function, parallel=False))


class threaded:
    """Compile a kernel whose ``prange`` loop is shared among ``torch.get_num_threads()`` threads.

    Call it as ``kernel(work, *arguments)``, where ``work`` is a rough count of simple operations.
    Iterations must write to separate places, so that no result depends on the thread count.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.serial = _compile(function, parallel=False)
        self.parallel = _compile(function, parallel=True)

    def __call__(self, work: int, *arguments: Any) -> None:
        if work < runtime.MIN_THREADED_WORK:
            self.serial(*arguments)
        else:
            runtime.run_threaded(self.parallel, self.serial, arguments)
