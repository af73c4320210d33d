"""The mcRBM, cRBM and mPoT against their joint energies, by enumeration and quadrature."""

import functools
import itertools

import numpy as np
import pytest
import torch

from experiments.cifar import rivals
from rbmkit import core
from tests.machine.models import assert_near
from tests.oracles.statistics import LIMIT
from tests.sampling.test_sweeps import check_kernel

MODELS = {"mcrbm": ("mcrbm", 2), "crbm": ("mcrbm", 0), "mpot": ("mpot", 2)}
each_model = pytest.mark.parametrize("name", MODELS)
AXIS = torch.linspace(-9, 9, 181, dtype=torch.float64)
GRID = torch.cartesian_prod(AXIS, AXIS)
ROWS = core.RandomStream(1).normal(6, 2).double()


def machine_for(name):
    kind, n_mean = MODELS[name]
    machine, rng = rivals.machine_of(kind, 2, 3, n_mean, 0).to(torch.float64), core.RandomStream(2)
    for key, parameter in machine.parameters().items():
        noise = rng.normal(1, parameter.numel()).view_as(parameter)
        parameter.copy_({"pooling": noise.abs(), "visible.filters": noise}.get(key, 0.5 * noise))
    machine.constrain()
    return machine


def binary_sum(logits):
    states = logits.new_tensor(list(itertools.product((0, 1), repeat=logits.shape[1])))
    return (logits @ states.T).logsumexp(1)


def free_energy(raw, v):
    """The hidden units are summed out of the papers' energies by brute force."""
    energy = 0.5 * v**2 @ raw["visible.log_precision"].exp() - v @ raw["visible.bias"]
    if "weights" in raw:
        energy = energy - binary_sum(v @ raw["weights"] + raw["mean.bias"])
    squares, pooling = (v @ raw["visible.filters"]) ** 2, raw["pooling"] / rivals.POOLING_SCALE
    if "covariance.bias" in raw:
        squares = squares / ((v**2).mean(1, keepdim=True) + rivals.RMS_FLOOR)
        return energy - binary_sum(raw["covariance.bias"] - 0.5 * squares @ pooling)
    log_h = torch.arange(-75, 5, 0.4, dtype=v.dtype)[:, None, None]
    gamma = raw["covariance.log_shape"].exp()
    joint = log_h.exp() * (1 + 0.5 * squares @ pooling) + (1 - gamma) * log_h
    return energy - ((log_h - joint).logsumexp(0) + np.log(0.4)).sum(1)


@functools.cache
def log_masses(name):
    return -free_energy(machine_for(name).parameters(), GRID) + 2 * np.log(0.1)


@each_model
def test_the_free_energy_and_its_gradient(name):
    machine, weights = machine_for(name), ROWS.new_tensor([1, 2, -1, -0.5, -0.5, -1])
    raw = {key: value.clone().requires_grad_() for key, value in machine.parameters().items()}
    expected = free_energy(raw, ROWS)
    assert_near(machine.free_energy(ROWS), expected.detach(), 1e3)
    (-weights @ expected).backward()
    inputs = machine.up(ROWS)
    gradient = machine.gradient(ROWS, weights, inputs, machine.activities(inputs))
    for key, value in raw.items():
        assert_near(gradient[key], value.grad, 1e3)


@each_model
def test_both_samplers_keep_the_density_and_reach_it(name):
    machine, rng, sampler = machine_for(name), core.RandomStream(0), rivals.Hamiltonian(4)

    def on_the_free_energy(v):
        state = sampler.init(v)
        state.shared["step"].fill_(0.3)
        sampler.step(machine, state, rng)
        return state.samples

    for step in (on_the_free_energy, lambda v: machine.sweep(v, rng)):
        check_kernel(step, (GRID, log_masses(name).softmax(0)), torch.float64, 30)


def test_annealing_serves_a_layer_that_only_moves():
    found = core.log_partition(machine_for("mpot"), ROWS, n_chains=300, n_steps=30)
    assert found.method == "ais"
    assert abs(found.value - log_masses("mpot").logsumexp(0)) < LIMIT * found.stderr < 0.3


def test_learned_statistics_must_be_declared():
    machine = machine_for("crbm")
    machine.layers["visible"].has_learned_statistics = False
    with pytest.raises(ValueError, match="'visible' depends on its parameters"):
        core.train(machine, ROWS, n_iter=1)


def test_an_interrupted_fit_resumes_and_learns_the_narrow_direction(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 2)) @ np.array([[1, 0.8], [0, 0.5]])
    model = rivals.MeanCovariance("mpot", 2, 1, n_iter=16, learning_rate=0.1, n_leaps=3)
    start = rivals.machine_of("mpot", 2, 2, 1, 0)
    whole, train, calls = model.fit(X).transform(X), core.train, itertools.count()
    rows, turned = model._projected(X), model._projected(X).flip(1)
    gains = [(m.free_energy(turned) - m.free_energy(rows)).mean() for m in (start, model.machine_)]
    assert gains[1] > gains[0] + 1

    def train_once(*arguments, **options):
        if next(calls) == 1:
            raise KeyboardInterrupt
        train(*arguments, **options)

    monkeypatch.setattr(core, "train", train_once)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, checkpoint=tmp_path / "run", resume=True)
    model.fit(X, checkpoint=tmp_path / "run", resume=True)
    assert next(calls) == 3
    np.testing.assert_array_equal(model.transform(X), whole)
