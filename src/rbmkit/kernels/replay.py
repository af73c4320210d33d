"""Running a step many times as one CUDA graph, since on a GPU launches cost more than the work.

A graph replays the addresses and Python numbers that it saw at capture. So a step is captured only
after two runs of it have made the same calls, on the same outside tensors, and never needed the
host. Any other step goes on running eagerly, with the same result.
"""

import contextlib
import gc
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

Step = Callable[[], None]
State = tuple[Tensor, ...]

# A shorter run would not repay its rehearsals and its capture.
MIN_STEPS = 24
_NEED_THE_HOST = frozenset({
    "__array__", "__bool__", "__contains__", "__float__", "__format__", "__index__", "__int__",
    "__repr__", "allclose", "argwhere", "as_tensor", "asarray", "bincount", "cpu", "equal",
    "inverse", "item", "masked_select", "multinomial", "new_tensor", "nonzero", "normal", "numpy",
    "svd", "tensor", "tolist", "unique", "unique_consecutive",
})  # fmt: skip


def _needs_host(name: str, arguments: Any) -> bool:
    """Whether a torch call reads values on the host, or sends it some. Either ends a capture."""
    if name in ("__getitem__", "__setitem__"):
        index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
        return any(
            isinstance(x, list | range | np.ndarray)
            or (isinstance(x, Tensor) and (x.dtype == torch.bool or not x.ndim))
            for x in index
        )
    is_decomposition = name.startswith("linalg_") and name != "linalg_vector_norm"
    return is_decomposition or name in _NEED_THE_HOST


class _Rehearsal(TorchFunctionMode):
    """Notes what a graph would freeze in the torch calls made under it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.needs_host = device, False
        self.calls: list[Any] = []
        self._made: set[int] = set()
        self._outside: list[Tensor] = []  # Held, so that no other tensor can take an address.

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, given = getattr(function, "__name__", ""), tree_leaves((arguments, options))
        self.calls.append([name, *map(self._frozen, given)])
        result = function(*arguments, **(options or {}))
        made = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        self._made.update(x.data_ptr() for x in made)
        self.needs_host |= _needs_host(name, arguments) or any(
            isinstance(x, Tensor) and x.device != self.device for x in (*given, *made)
        )
        return result

    def _frozen(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return repr(value) if isinstance(value, Number | str | slice) else None
        if value.data_ptr() in self._made:
            return value.shape, None
        self._outside.append(value)
        return value.shape, value.data_ptr()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Destroying a graph during a capture ends it, and an old fit's graphs may lie in a cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CudaRecorder:
    """One thread's graphs on one GPU. They run one at a time, so they can share their memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # Keeps the pool alive.

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Work on the capturing stream, so that libraries set up for it beforehand."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    def capture(self, step: Step) -> Step:
        """A replay of the step, which has not run yet."""
        # A failed capture can leave its pool marked as in use, so the next then starts another.
        graph, latest, self._latest = torch.cuda.CUDAGraph(), self._latest, None
        pool = latest.pool() if latest else None
        with _collector_paused(), self.rehearsing():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                step()
            except BaseException:
                with contextlib.suppress(RuntimeError):  # It would hide the cause.
                    graph.capture_end()
                raise
            graph.capture_end()
        self._latest = graph
        return graph.replay


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.recorders: dict[torch.device, _CudaRecorder] = {}
        self.is_in_step = False


_THREAD = _ThreadState()


def recorder_for(device: torch.device) -> _CudaRecorder | None:
    """What captures steps on this device, or None where they are not to be captured."""
    if device.type != "cuda" or os.environ.get("RBMKIT_CUDA_GRAPHS") == "0":
        return None
    if torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing():
        return None
    if device not in _THREAD.recorders:
        _THREAD.recorders[device] = _CudaRecorder(device)
    return _THREAD.recorders[device]


class Replay:
    """Calls ``step``, which works in place on tensors that outlive it. Each call is one step."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device
        self._recorder = None if _THREAD.is_in_step else recorder_for(device)
        self._run = step if self._recorder is None else None
        self._is_warm = False
        self._rehearsals: list[_Rehearsal] = []

    def __call__(self) -> None:
        if self._run is None:
            _THREAD.is_in_step = True  # A run of sweeps inside the step is part of its graph.
            try:
                if len(self._rehearsals) < 2:
                    self._rehearse()
                    return
                self._run = self._captured()
            finally:
                _THREAD.is_in_step = False
        self._run()

    def _rehearse(self) -> None:
        assert self._recorder is not None
        with self._recorder.rehearsing():
            if self._is_warm:
                with _Rehearsal(self._device) as rehearsal:
                    self._step()
                self._rehearsals.append(rehearsal)
            else:  # The first run fills caches and checks kernels, so it is like no other.
                self._step()
                self._is_warm = True

    def _captured(self) -> Step:
        assert self._recorder is not None
        first, second = self._rehearsals
        if first.needs_host or second.needs_host or first.calls != second.calls:
            return self._step
        try:
            return self._recorder.capture(self._step)
        except RuntimeError as error:
            message = f"A CUDA graph could not be captured, so this runs more slowly: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return self._step


def repeat(step: Step, n_steps: int, device: torch.device) -> None:
    """Take so many steps, each of which works in place."""
    run = Replay(step, device) if n_steps >= MIN_STEPS else step
    for _ in range(n_steps):
        run()


def iterate(step: Callable[..., State], state: State, steps: int | Tensor) -> State:
    """The state after ``state = step(*state)`` has run ``steps`` times.

    If ``steps`` is a tensor, each of its rows in turn is the step's last argument. The given
    state is left as it was, and the step must keep the shapes and dtypes of its tensors.
    """
    n_steps = steps if isinstance(steps, int) else len(steps)
    rows: Iterator[State] = itertools.repeat((), steps) if isinstance(steps, int) else zip(steps)
    may_replay = n_steps >= MIN_STEPS and not _THREAD.is_in_step and recorder_for(state[0].device)
    for row in rows:
        state = step(*state, *row)
        if may_replay and not any(tensor.requires_grad for tensor in state):
            return _replayed(step, state, row, rows)
        may_replay = False
    return state


def _replayed(step: Callable[..., State], state: State, row: State, rows: Iterator[State]) -> State:
    state, current = (tuple(tensor.clone() for tensor in tensors) for tensors in (state, row))

    def in_place() -> None:
        for buffer, value in zip(state, step(*state, *current), strict=True):
            buffer.copy_(value)

    replay = Replay(in_place, state[0].device)
    for following in rows:
        for buffer, value in zip(current, following, strict=True):
            buffer.copy_(value)
        replay()
    return state
