"""Chains started from the exact distribution stay there, and chains from one point reach it."""

import pytest
import torch

from rbmkit.kernels.random import RandomStream
from rbmkit.sampling.clamped import draw_missing
from rbmkit.sampling.path import Path
from rbmkit.sampling.tempering import Tempering
from tests.machine import models as m
from tests.machine.models import both_precisions, models
from tests.oracles.statistics import LIMIT, distance, exact_draws

N_STAYING, N_ARRIVING = 20_000, 2_000


def check_kernel(step, distribution, dtype=torch.float32, n_sweeps=60):
    v = exact_draws(distribution, N_STAYING, dtype)
    assert distance(step(step(v)), distribution) < LIMIT
    v = v[:1].repeat(N_ARRIVING, 1)
    assert distance(v, distribution) > 2 * LIMIT
    for _ in range(n_sweeps):
        v = step(v)
    assert distance(v, distribution) < LIMIT


def tempered_oracle(name, path, beta):
    precision, logits = path.base.precision(), m.moments_for(name).activity.logit().double()
    return m.oracle_for(name).tempered(
        beta, path.base.bias.double(), 0 if precision is None else precision.double(), logits
    )


@models()
@both_precisions
def test_gibbs(name, dtype):
    machine, stream = m.machine_for(name, dtype), RandomStream(0)
    check_kernel(lambda v: machine.sweep(v, stream), m.distribution_for(name), dtype)


@pytest.mark.parametrize("name", ["bernoulli", "slab_mixed", "slab_wall"])
def test_the_check_notices_a_slightly_wrong_sampler(name):
    machine, stream = m.machine_for(name), RandomStream(0)
    if machine.radius:
        machine.radius *= 1.15
    else:
        machine.groups[0].weights *= 1.1
    with pytest.raises(AssertionError):
        check_kernel(lambda v: machine.sweep(v, stream), m.distribution_for(name))


@models()
def test_clamped_gibbs(name):
    machine, stream = m.machine_for(name), RandomStream(0)
    row = m.with_gaps(name, m.rows_for(name))[1].float()

    def step(v):
        return draw_missing(machine, row.expand_as(v), v, 1, stream)

    check_kernel(step, m.oracle_for(name).distribution(row), n_sweeps=30)


@models()
def test_tempered_gibbs(name):
    machine, stream = m.machine_for(name), RandomStream(0)
    path = Path(machine, m.moments_for(name))
    check_kernel(
        lambda v: path.sweep(v, machine.up(v), path.beta(0.6), stream),
        tempered_oracle(name, path, 0.6).distribution(),
        n_sweeps=30,
    )


@models()
def test_the_path_has_the_oracles_densities(name):
    machine, v = m.machine_for(name, torch.float64), m.rows_for(name)
    path = Path(machine, m.moments_for(name, torch.float64))
    base, low, high = (tempered_oracle(name, path, beta) for beta in (0, 0.25, 0.75))
    ratio = path.log_ratio(v, machine.up(v), path.beta(0.25), path.beta(0.75))
    m.assert_near(ratio, low.free_energy(v) - high.free_energy(v), 1e3)
    m.assert_near(path.base_log_partition()[0], base.log_partition(), 1e3)


@models()
def test_parallel_tempering(name):
    path, stream = Path(m.machine_for(name), m.moments_for(name)), RandomStream(0)
    rungs = [tempered_oracle(name, path, beta).distribution() for beta in (1, 0.5, 0)]
    ladder = Tempering(exact_draws(rungs[0], 1), 3)
    ladder.states = torch.stack([exact_draws(p, 8000, seed=n) for n, p in enumerate(rungs)])
    for _ in range(3):
        ladder.sweep(path, stream)
    assert max(map(distance, ladder.states, rungs)) < LIMIT

    ladder = Tempering(ladder.samples[:1].repeat(1000, 1), 3)
    for _ in range(30):
        ladder.sweep(path, stream)
    assert max(map(distance, ladder.states, rungs)) < LIMIT
    assert 0 < ladder.barrier() < 1.9
