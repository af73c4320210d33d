"""The joint energy, autograd, other temperatures and clamped hidden units, against the oracle."""

import math
from dataclasses import replace

import pytest
import torch

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.layer import Layer
from rbmkit.machine.variants import at_temperature, with_hidden
from tests.machine import models as m
from tests.machine.models import assert_near, both_precisions, models
from tests.sampling.test_sweeps import check_kernel


def joint_states(machine, v):
    rng, inputs = RandomStream(0), machine.up(v)
    return {"visible": v} | {
        name: own.sample(inputs[name], rng) for name, own in machine.odd.items()
    }


@models(m.is_gated)
def test_the_joint_energy(name):
    machine, oracle, v = m.machine_for(name, torch.float64), m.oracle_for(name), m.rows_for(name)
    states = joint_states(machine, v)
    s, h = (
        torch.cat([own.statistic(states[key], channel) for key, own in machine.odd.items()], 1)
        for channel in ("linear", "spike")
    )
    is_on = oracle.by_slab(h) > 0
    units = torch.where(is_on, oracle.unit_energies(v, s, 1), -oracle.over_slabs(v, 0)[0]).sum(1)
    log_psi = oracle.log_psi[(oracle.states == h[:, None]).all(2).double().argmax(1)]
    assert_near(machine.energy(states), oracle.visible_energy(v) + units - log_psi)


@models(lambda case: not m.is_gated(case))
def test_the_joint_energy_of_real_units(name):
    machine, oracle, v = m.machine_for(name, torch.float64), m.oracle_for(name), m.rows_for(name)
    h, potentials = oracle.states[-80::7], oracle.potentials[-80::7].sum(1)
    exact = oracle.visible_energy(v) + potentials - ((v @ oracle.weights + oracle.b) * h).sum(1)
    assert_near(machine.energy({"visible": v, "hidden": h}), exact)


@models()
@both_precisions
def test_autograd_goes_through_the_free_energy(name, dtype):
    machine, rows = m.machine_for(name, dtype), m.rows_for(name).requires_grad_()
    raw = {key: p.requires_grad_() for key, p in m.raw_parameters(machine).items()}
    exact = torch.autograd.grad(
        m.oracle_of(machine, raw).free_energy(rows).sum(), [rows, *raw.values()]
    )
    leaves = [rows.detach().to(dtype), *machine.parameters().values()]
    for leaf in leaves:
        leaf.requires_grad_()
    for found, expected in zip(
        torch.autograd.grad(machine.free_energy(leaves[0]).sum(), leaves), exact, strict=True
    ):
        assert_near(found, expected, 10)


@models()
def test_a_layers_own_derivatives_are_those_of_the_defaults(name):
    machine, v = m.machine_for(name, torch.float64), m.rows_for(name)
    row_weights, inputs = torch.linspace(-1, 1, len(v), dtype=v.dtype), machine.up(v)
    given = machine.visible, v, row_weights
    torch.testing.assert_close(
        machine.visible.energy_gradient(*given[1:]), Layer.energy_gradient(*given)
    )
    for key, own in (inputs | machine.down(machine.means(inputs))).items():
        layer = machine.layers[key]
        plain = Layer.mean(layer, own)
        torch.testing.assert_close({c: layer.mean(own)[c] for c in plain}, plain)
        given = own, layer.activity(own), row_weights
        found, expected = layer.gradient(*given), Layer.gradient(layer, *given)
        torch.testing.assert_close(found[0], expected[0])
        torch.testing.assert_close({c: found[1][c] for c in own}, expected[1])


@models(lambda case: case.radius is None)
def test_beta_multiplies_the_energy(name):
    machine, v, beta = m.machine_for(name, torch.float64), m.rows_for(name), 1.7
    colder, oracle = at_temperature(machine, beta), m.oracle_for(name)
    scaled = {"a", "precision", "weights", "phi", "b"}
    scaled |= {"log_psi", "alpha"} if m.is_gated(m.CASES[name]) else {"potentials"}
    given = {key: getattr(oracle, key) for key in scaled}
    oracle = replace(oracle, **{key: beta * own for key, own in given.items() if own is not None})
    assert_near(colder.free_energy(v), oracle.free_energy(v))
    if not m.is_gated(m.CASES[name]):
        rng = RandomStream(0)
        check_kernel(lambda v: colder.sweep(v, rng), oracle.distribution(), torch.float64, 20)


@pytest.mark.parametrize(
    "name", ["bernoulli", "range", "groups", "soft", "slab_k", "convolutional"]
)
@pytest.mark.parametrize("pattern", [(1, math.nan), (0, 1)], ids=str)
def test_clamped_binary_units(name, pattern):
    oracle, rng = m.oracle_for(name), RandomStream(0)
    values = torch.full_like(oracle.b, math.nan)
    values[0], values[-1] = pattern
    kept = ((oracle.states == values) | values.isnan()).all(1)
    oracle = replace(oracle, states=oracle.states[kept], log_psi=oracle.log_psi[kept])
    v = m.rows_for(name)
    assert_near(
        with_hidden(m.machine_for(name, v.dtype), values).free_energy(v), oracle.free_energy(v), 10
    )
    machine = with_hidden(m.machine_for(name), values)
    check_kernel(lambda v: machine.sweep(v, rng), oracle.distribution(), n_sweeps=20)


def test_clamped_real_units():
    oracle, rng = m.oracle_for("drelu"), RandomStream(0)
    machine = with_hidden(m.machine_for("drelu"), torch.tensor([-1.5, math.nan, math.nan]))
    rest = {key: getattr(oracle, key)[..., 1:] for key in ("weights", "b", "states", "potentials")}
    oracle, v = (
        replace(oracle, a=oracle.a - 1.5 * oracle.weights[:, 0], **rest),
        m.rows_for("drelu"),
    )
    gap = machine.free_energy(v.float()) - oracle.free_energy(v).float()
    assert_near(gap, gap[0].expand_as(gap))
    check_kernel(lambda v: machine.sweep(v, rng), oracle.distribution(), n_sweeps=20)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("bernoulli", [0.5, 0, 0, 0], "only to 0 or 1"),
        ("at_most", [1, 1, 1, 0, 0], "limit of 0 to 2"),
        ("exactly", [0, 0, 0, math.nan], "limit of 2 to 2"),
        ("relu", [-1, 0, 0], "values that they can take"),
        ("drelu", [math.inf, 0, 0], "values that they can take"),
    ],
)
def test_impossible_values_are_not_clamped(name, values, message):
    with pytest.raises(ValueError, match=message):
        with_hidden(m.machine_for(name), torch.tensor(values))
