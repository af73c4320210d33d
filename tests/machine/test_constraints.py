"""Each constraint is a guarantee for every h after every update."""

import itertools

import pytest
import torch

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.build import build
from rbmkit.machine.moments import initialise
from rbmkit.machine.properness import passes_bound, shrink_to_bound
from rbmkit.machine.unrolled import UnrolledSpikeSlab
from rbmkit.training.settings import Settings
from rbmkit.training.update import Learner
from tests.machine import models as m

PHI_RULES = ["phi_scalar", "phi_diagonal", "phi_l1"]
LAYOUT = m.visible(0, 4)
BLUEPRINTS = {
    **{
        f"{rule}-{fit_phi}": m.dense(LAYOUT, 6, m.slab(rule, fit_phi=fit_phi))
        for rule in ["lambda", "mixed", *PHI_RULES]
        for fit_phi in (False, True)
    },
    **{
        f"{rule}-k{k}": m.dense(LAYOUT, 6, m.slab(rule, fit_phi=False), m.count(k))
        for rule in ("lambda", "mixed")
        for k in (1, 2)
    },
    **{
        f"{rule}-pooled": m.dense(LAYOUT, 3, m.slab(rule), {"n_slabs": 3})
        for rule in ["lambda", "mixed", *PHI_RULES]
    },
    "lambda-k1-pooled": m.dense(
        LAYOUT, 3, m.slab("lambda", fit_phi=False), m.count(1), {"n_slabs": 3}
    ),
    **{f"{rule}-shared": m.convolutional((2, 3, 1), 2, 2, 1, rule) for rule in PHI_RULES},
}


def least_precisions(blueprint, n_updates=60):
    """After each update, the least eigenvalue of any p(v | h)'s precision, in units of Λ."""
    machine, stream = build(blueprint, torch.float32), RandomStream(0)
    width = machine.visible.size
    # Heavy tails along a few directions pull the model towards improper densities.
    rows = stream.normal(100, 2) ** 3 @ stream.normal(2, width) + 0.3 * stream.normal(100, width)
    moments = initialise(machine, torch.zeros(width), torch.ones(width), 100, 0.3, stream)
    learner = Learner(machine, Settings(0.3, 100, 1, n_chains=20), moments)
    learner.begin_update(0.3)
    for _ in range(n_updates):
        learner.update(rows)
        oracle = m.oracle_of(machine)
        assert (oracle.phi >= 0).all()
        scale = torch.outer(oracle.precision, oracle.precision).sqrt()
        yield float(torch.linalg.eigvalsh(oracle.precisions() / scale).min())


@pytest.mark.parametrize("name", BLUEPRINTS)
def test_every_conditional_stays_proper_at_a_high_rate(name):
    floor = 0.999 if name.startswith("phi") else 0.005
    assert min(least_precisions(BLUEPRINTS[name])) > floor


def test_the_same_training_without_a_constraint_turns_improper():
    assert any(least < 0 for least in least_precisions(m.dense(LAYOUT, 6, m.slab("ball"))))


def top_eigenvalue(scaled, k):
    subsets = torch.tensor(list(itertools.combinations(range(scaled.shape[1]), k)))
    return float(torch.linalg.matrix_norm(scaled.double().T[subsets], 2).max()) ** 2


@pytest.mark.parametrize("shape", [(3, 7), (9, 6)])
@pytest.mark.parametrize("k", [1, 2, 6])
@pytest.mark.parametrize("excess", [1, 30, 1e3, 1e5, 1e7])
def test_shrinking_meets_the_bound_however_far_an_update_overshot(shape, k, excess):
    stream = RandomStream(0)
    for _ in range(5):
        spike = stream.normal(shape[0], 1) * stream.normal(1, shape[1])
        shrunk = shrink_to_bound(stream.normal(*shape) + excess * spike, 1.0, k)
        assert top_eigenvalue(shrunk, k) < 1
        assert passes_bound(shrunk, 1.0, k)


def test_whichever_bound_allows_more_is_used():
    angles = torch.arange(8) * torch.pi / 8
    spread = 0.7 * torch.stack([angles.cos(), angles.sin()])  # Only the bound under k allows it.
    assert top_eigenvalue(spread, 8) > 1
    assert torch.equal(shrink_to_bound(spread, 1.0, 2), spread)
    frame = 0.49 * torch.stack([angles.cos(), angles.sin()])  # Only the eigenvalue allows it.
    assert (frame.T @ frame).abs().topk(7).values.sum(1).min() > 1
    assert torch.equal(shrink_to_bound(frame, 1.0, 7), frame)


def test_shrinking_leaves_directions_within_the_bound_alone():
    scaled = torch.diag(torch.tensor([3.0, 0.5, 0.1]))
    expected = torch.diag(torch.tensor([0.99**0.5, 0.5, 0.1]))
    m.assert_near(shrink_to_bound(scaled, 1.0, 3), expected)


@m.models(m.is_slab)
def test_a_density_is_called_certainly_proper_only_if_it_is(name):
    is_proper = bool(torch.linalg.eigvalsh(m.oracle_for(name).precisions()).min() > 0)
    assert is_proper == (name != "slab_only_the_wall")
    assert UnrolledSpikeSlab.of(m.machine_for(name)).is_certainly_proper() == is_proper
