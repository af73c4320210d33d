"""Conditionals, free energies and gauges against the oracle."""

import math

import pytest
import torch
from scipy.integrate import quad

from rbmkit.inference.posterior import hidden_means
from rbmkit.machine.build import build
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.unrolled import UnrolledSpikeSlab
from tests.machine import models as m
from tests.machine.models import assert_near, both_precisions, models
from tests.oracles.harmonium import Oracle, unroll


def reconstruct(machine, v):
    return machine.visible.activity(machine.down(machine.means(machine.up(v)))["visible"])


def test_the_oracle_integrates_slabs_as_quadrature_does():
    oracle, v = m.oracle_for("slab_lambda"), m.rows_for("slab_lambda", 1)
    for h in (0, 1):
        mass, first = (
            quad(lambda s, n=n, h=h: s**n * (-oracle.unit_energies(v, s, h))[0, 0].exp(), -20, 20)[
                0
            ]
            for n in (0, 1)
        )
        log_mass, mean = (float(own[0, 0]) for own in oracle.over_slabs(v, h))
        assert (log_mass, mean) == pytest.approx((math.log(mass), first / mass), abs=1e-7)


@models()
@both_precisions
def test_free_energy_and_hidden_means(name, dtype):
    machine, oracle, v = m.machine_for(name, dtype), m.oracle_for(name), m.rows_for(name)
    assert_near(machine.free_energy(v.to(dtype)), oracle.free_energy(v))
    expected = hidden_means(machine, v.to(dtype), machine.up(v.to(dtype)))
    for ours, exact in zip(expected, oracle.hidden_means(v), strict=True):
        assert_near(ours, exact)


@models()
@both_precisions
def test_visible_means(name, dtype):
    machine, oracle = m.machine_for(name, dtype), m.oracle_for(name)
    sizes = [layer.size for layer in machine.hidden.values()]
    for h in oracle.states[[1, -1] if m.is_gated(m.CASES[name]) else [10, 20]]:
        is_on = oracle.by_slab(h)
        s = torch.ones_like(h) if oracle.alpha is None else torch.linspace(-1, 2, len(is_on)).to(h)
        parts = (
            (s * is_on)[None].to(dtype).split(machine.value_sizes, 1),
            h[None].to(dtype).split(sizes, 1),
        )
        sent = [{"linear": value, "spike": spike} for value, spike in zip(*parts, strict=True)]
        inputs = machine.down(dict(zip(machine.hidden, sent, strict=True)))["visible"]
        assert_near(machine.visible.activity(inputs)[0], oracle.visible_mean(s, h))


@models(lambda case: m.is_slab(case) and case.radius is None)
def test_the_gaussian_given_spikes_has_the_moments_of_the_joint(name):
    oracle = m.oracle_for(name)
    points = oracle.support()[0]
    model = UnrolledSpikeSlab.of(m.machine_for(name, torch.float64))
    linear, precision = model.given_spikes(oracle.states)
    p = oracle.log_joint(points).softmax(0).T
    assert_near(torch.linalg.solve(precision, linear), p @ points, 1e4)
    covariances = torch.stack([points.T.cov(correction=0, aweights=own) for own in p])
    assert_near(precision.inverse(), covariances, 1e5)
    assert_near(precision, oracle.precisions())


def ends_in_categories(case):
    return m.is_gated(case) and case.blueprint["visible"][-1]["kind"] == "categorical"


@models(lambda case: m.is_slab(case) or ends_in_categories(case))
def test_fixing_the_gauge_leaves_the_distribution_alone(name):
    machine, v = m.randomised(m.CASES[name]), m.rows_for(name)
    before, weights = m.oracle_of(machine).log_joint(v), m.first_weights(machine).clone()
    machine.constrain()
    change = m.oracle_of(machine).log_joint(v) - before
    assert_near(change, change[0, 0].expand_as(change))
    fixed = m.first_weights(machine)
    assert (fixed - weights).abs().max() > 0.01
    if m.is_slab(m.CASES[name]):
        assert_near(fixed.norm(dim=0), torch.ones(fixed.shape[1]))
    else:
        last_block = slice(-m.CASES[name].layout["category_sizes"][-1], None)
        assert fixed[last_block].sum(0).abs().max() < 1e-12
        assert parts_of(machine.visible)[-1][0].bias[last_block].sum().abs() < 1e-12


def test_narrow_slabs_give_the_gaussian_rbm():
    narrow = m.machine_for("slab_no_phi", torch.float64)
    narrow.layers["hidden"].log_alpha.fill_(30)
    raw = narrow.parameters()
    gaussian = build(m.CASES["gaussian"].blueprint, torch.float64)
    means = {"hidden.weights": raw["hidden.weights"] * raw["hidden.mu"]}
    gaussian.load(raw | means | {"visible.bias": torch.zeros(2)})
    v = m.rows_for("gaussian")
    gap = narrow.free_energy(v) - gaussian.free_energy(v)
    assert_near(gap, gap[0].expand_as(gap))
    assert_near(reconstruct(narrow, v), reconstruct(gaussian, v))


@pytest.mark.parametrize("rule", ["ball", "phi_scalar", "phi_diagonal", "phi_l1"])
@both_precisions
def test_the_convolutional_model_equals_its_unrolled_dense_model(rule, dtype):
    machine = m.randomised(m.Case(m.convolutional((3, 4, 2), 2, 2, 1, rule), 3), dtype)
    machine.constrain()
    raw = {name: p.requires_grad_() for name, p in m.raw_parameters(machine).items()}
    oracle = Oracle.of(machine.blueprint, raw)
    dense = build(m.dense(m.visible(0, 24), 13, m.slab("ball")), torch.float64)
    unrolled = {
        "hidden.weights": oracle.weights,
        "hidden.zeta": oracle.phi,
        "hidden.bias": oracle.b,
        "hidden.mu": oracle.mu,
        "hidden.log_alpha": oracle.alpha.log(),
    }
    dense.load({name: p.detach() for name, p in (raw | unrolled).items()})
    v = torch.randn(6, 24, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert_near(machine.free_energy(v), dense.free_energy(v.double()))
    assert_near(reconstruct(machine, v), reconstruct(dense, v.double()))
    assert_near(UnrolledSpikeSlab.of(machine).phi, oracle.phi)

    weights, fields = v.new_tensor([1, 2, -1, -0.5, -0.5, -1]), machine.up(v)
    gradient = machine.gradient(v, weights, fields, machine.activities(fields))
    (-weights.double() @ oracle.free_energy(v.double())).backward()
    for name, p in raw.items():
        assert_near(gradient[name], p.grad)


def test_unrolling_places_a_filter_at_every_position():
    convolution = {"image_shape": (2, 3, 1), "filter_size": 2}
    dense = unroll(torch.tensor([[1.0], [2], [3], [4]]), convolution)
    assert dense.T.tolist() == [[1, 2, 0, 3, 4, 0], [0, 1, 2, 0, 3, 4]]
