"""A stand-in for CUDA graphs on the CPU. A trace freezes addresses and numbers just as they do."""

import contextlib
from unittest import mock

from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from rbmkit.kernels import replay


class TwinsOnly(TorchDispatchMode):
    """Under any dispatch mode every operation takes its twin, as it does in a trace."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        return function(*arguments, **(options or {}))


class Tracer:
    rehearsing = contextlib.nullcontext

    def __init__(self):
        self.n_captures = self.n_replays = 0

    def capture(self, step):
        graph, is_ahead = make_fx(lambda: step())(), True
        self.n_captures += 1

        def run():
            nonlocal is_ahead
            if not is_ahead:  # Unlike a capture, tracing has already taken the step.
                graph()
                self.n_replays += 1
            is_ahead = False

        return run


def eager_and_traced(work):
    """What ``work()`` gives with no graphs and with them, and the tracer."""
    tracer = Tracer()
    with TwinsOnly():
        eager = work()
        with mock.patch.multiple(replay, recorder_for=lambda _: tracer, MIN_STEPS=8):
            return eager, work(), tracer
