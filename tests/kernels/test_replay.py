import gc
import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from rbmkit.kernels import bernoulli, replay
from rbmkit.kernels.random import RandomStream
from tests.kernels.tracing import Tracer, eager_and_traced
from tests.kernels.twins import noise


def test_a_run_of_draws_replays_to_the_eager_result():
    start, weights = noise(3, 5), noise(5, 5)

    def work():
        rng = RandomStream(0)

        def step(x, total, bias):
            x = bernoulli.sample(x @ weights, bias, rng.counters(3))
            return x, total + x

        return replay.iterate(step, (start, 0 * start), noise(20, 5)), rng.state

    eager, traced, tracer = eager_and_traced(work)
    torch.testing.assert_close(traced, eager, atol=0, rtol=0)
    assert (tracer.n_captures, tracer.n_replays) == (1, 15)
    assert torch.equal(start, noise(3, 5))


def rebinds(state):
    state.x = state.x + 1


def rebinds_after_freeing(state):
    """The allocator may give the new tensor the address of the old."""
    half, state.x = state.x / 2, None
    state.x = half + 1


FAULTS = {
    "a rebound tensor": rebinds,
    "a tensor rebound after it is freed": rebinds_after_freeing,
    "a rate in NumPy": lambda state: state.x.add_(np.float32(1 / next(state.count))),
    "values from the host": lambda state: state.x.add_(state.x.new_tensor([1, 2])),
    "indices from the host": lambda state: state.x.add_(state.x[[1, 0]]),
    "an inverse": lambda state: state.x.add_(torch.linalg.inv(state.x.diag()).sum()),
    "a rate in Python": lambda state: state.x.add_(1 / next(state.count)),
    "a parity in Python": lambda state: state.x[next(state.count) % 2].mul_(2),
    "a value on the host": lambda state: state.x.add_(1 if state.x.sum() > 9 else 0.5),
    "a mask": lambda state: state.x.add_(state.x[state.x > 1].sum() + 0.3),
    "an eigenvalue": lambda state: state.x.add_(torch.linalg.eigvalsh(state.x.diag())),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_step_that_a_graph_would_get_wrong_stays_eager(fault):
    def work():
        state = SimpleNamespace(x=torch.ones(2), count=itertools.count(1))
        step = replay.Replay(lambda: fault(state), state.x.device)
        for _ in range(10):
            step()
        return state.x

    eager, traced, tracer = eager_and_traced(work)
    assert torch.equal(traced, eager)
    assert tracer.n_captures == 0


@pytest.mark.parametrize("name", ["a rebound tensor", "a rate in Python", "a parity in Python"])
def test_the_tracer_gets_those_steps_wrong_as_a_graph_would(name):
    eager, traced = (SimpleNamespace(x=torch.ones(2), count=itertools.count(1)) for _ in range(2))
    step = Tracer().capture(lambda: (FAULTS[name](traced), None)[1])
    for _ in range(4):
        FAULTS[name](eager)
        step()
    assert not torch.equal(traced.x, eager.x)


def test_a_failed_capture_warns_and_loses_no_step(monkeypatch):
    def refuse(*_):
        raise RuntimeError("operation not permitted")

    monkeypatch.setattr(Tracer, "capture", refuse)
    with pytest.warns(RuntimeWarning, match="could not be captured.*not permitted"):
        eager, traced, _ = eager_and_traced(
            lambda: replay.iterate(lambda x: (x + 1,), (torch.zeros(1),), 20)
        )
    assert traced[0].item() == eager[0].item() == 20


@pytest.fixture
def cuda():
    with mock.patch.object(torch, "cuda") as cuda:
        yield cuda


def test_no_garbage_is_collected_during_a_capture(cuda):
    seen = []
    replay._CudaRecorder(torch.device("cuda", 0)).capture(lambda: seen.append(gc.isenabled()))
    assert (seen, gc.isenabled()) == ([False], True)


def test_a_failed_capture_is_ended_names_its_cause_and_gives_up_its_pool(cuda):
    recorder, graph = replay._CudaRecorder(torch.device("cuda", 0)), cuda.CUDAGraph()
    graph.capture_end.side_effect = [None, RuntimeError("a previous error"), None]
    recorder.capture(mock.Mock())
    with pytest.raises(RuntimeError, match="the cause"):
        recorder.capture(mock.Mock(side_effect=RuntimeError("the cause")))
    recorder.capture(mock.Mock())
    pools = [call.kwargs["pool"] for call in graph.capture_begin.call_args_list]
    assert (pools, graph.capture_end.call_count) == ([None, graph.pool(), None], 3)


def test_a_run_keeps_its_gradient():
    def work():
        rate = torch.ones(1, requires_grad=True)
        [end] = replay.iterate(lambda x: (x + rate,), (torch.zeros(1),), 20)
        return torch.autograd.grad(end, rate)[0].item()

    assert eager_and_traced(work)[:2] == (20, 20)


def test_a_run_inside_a_step_is_part_of_its_graph():
    def outer(x):
        return replay.iterate(lambda y: (y + 1,), (x,), 15)

    def work():
        x = torch.zeros(1)
        step = replay.Replay(lambda: (x.copy_(outer(x)[0]), None)[1], x.device)
        for _ in range(6):
            step()
        return x.item()

    eager, traced, tracer = eager_and_traced(work)
    assert (eager, traced, tracer.n_captures) == (90, 90, 1)
