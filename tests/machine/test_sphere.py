"""Units on a sphere, against quadrature over its surface, and against Bessel functions."""

import functools
import math

import numpy as np
import pytest
import torch
from scipy.special import ive

from rbmkit import core
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.partition import log_partition
from rbmkit.machine.layers.sphere import Sphere
from rbmkit.machine.moments import Moments
from rbmkit.sampling.replica_exchange import ParallelTempering
from tests.machine import models as m
from tests.oracles.statistics import LIMIT, distance
from tests.sampling.test_sweeps import check_kernel

CASE = m.Case(m.convolutional((3, 1, 1), 1, 1, 2, "ball"), 0.7)
MOMENTS = Moments(torch.zeros(3), torch.ones(3), torch.full([5], 0.3), 100)


def machine_for(dtype):
    flat = m.randomised(CASE)
    flat.visible.log_precision.copy_(torch.tensor([-1, 0.3, 1]))
    flat.edges["global.zeta"].weights.mul_(4)
    machine = core.Machine(flat.layers | {"visible": Sphere(3, fit_bias=False)}, flat.edges)
    machine = machine.to(torch.float64)
    machine.load(flat.parameters())
    machine.blueprint = CASE.blueprint
    return machine.to(dtype)


@functools.cache
def log_masses():
    """Points on the sphere of radius √3, and the unnormalised log mass about each."""
    heights, weights = map(torch.tensor, np.polynomial.legendre.leggauss(80))
    z, angle = torch.cartesian_prod(heights, torch.arange(160).double() * math.pi / 80).T
    ring = (1 - z**2).sqrt()
    points = math.sqrt(3) * torch.stack([ring * angle.cos(), ring * angle.sin(), z], 1)
    areas = 3 * weights.repeat_interleave(160) * math.pi / 80
    return points, areas.log() - m.oracle_of(machine_for(torch.float64)).free_energy(points)


def distribution():
    return log_masses()[0], log_masses()[1].softmax(0)


@m.both_precisions
def test_sweeps_keep_the_density_on_the_sphere_and_reach_it(dtype):
    machine, rng = machine_for(dtype), RandomStream(0)
    check_kernel(lambda v: machine.sweep(v, rng), distribution(), dtype, 30)


def test_rescaling_a_gaussian_draw_would_fail_that_check():
    machine, rng = machine_for(torch.float32), RandomStream(0)

    def rescaled(v):
        inputs = machine.down(machine.sample_odd(machine.up(v), rng))["visible"]
        drawn = core.Gaussian.sample(machine.visible, inputs, rng)
        return math.sqrt(3) * drawn / drawn.norm(dim=1, keepdim=True)

    with pytest.raises(AssertionError):
        check_kernel(rescaled, distribution())


def test_annealing_and_tempering_are_by_the_surface_measure():
    machine, rng = machine_for(torch.float32), RandomStream(0)
    found = log_partition(machine, MOMENTS, None, rng, n_chains=500, n_steps=40)
    assert found.method == "ais"
    assert abs(found.value - log_masses()[1].logsumexp(0)) < LIMIT * found.stderr < 0.15
    sampler = ParallelTempering(MOMENTS, 3, 30)
    state = sampler.init(torch.ones(2000, 3))
    sampler.step(machine, state, rng)
    assert distance(state.samples, distribution()) < LIMIT


@pytest.mark.parametrize("kappa", [0.0, 3e3, 1e5])
def test_an_image_sized_layer_has_the_mean_of_von_mises_and_fisher(kappa):
    size, rng = 1000, RandomStream(0)
    layer, axis = Sphere(size, fit_bias=False), torch.ones(size) / size
    inputs = {"linear": (kappa * axis).expand(400, -1)}
    x = layer.sample({"linear": torch.zeros(400, size)}, rng)
    for _ in range(2):
        x = layer.move(x, inputs, rng)
    m.assert_near(x.square().mean(1), torch.ones(400))
    exact = kappa and ive(size / 2, kappa) / ive(size / 2 - 1, kappa)
    cosines = (x @ axis).double()
    assert abs(cosines.mean() - exact) < LIMIT * cosines.std() / 20
    assert float(layer.activity(inputs)[0] @ axis) == pytest.approx(exact, abs=1e-3)


def test_what_needs_a_closed_form_is_refused():
    machine, rng, v = machine_for(torch.float32), RandomStream(0), torch.ones(2, 3)
    with pytest.raises(ValueError, match="no closed-form conditional"):
        machine.sample_even(machine.down(machine.means(machine.up(v))), rng)
    with pytest.raises(ValueError, match="none of its units can be held"):
        machine.sweep(v, rng, free=v > 0)
    with pytest.raises(ValueError, match="cannot be computed exactly"):
        log_partition(machine, MOMENTS, None, rng, method="exact")
    edges = {"weights": core.Edge("visible", "hidden", torch.zeros(2, 3))}
    with pytest.raises(ValueError, match="'hidden' is on the side that is summed out"):
        core.Machine({"visible": core.Bernoulli(2), "hidden": Sphere(3)}, edges)
