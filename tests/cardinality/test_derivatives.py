import functools

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from rbmkit.cardinality import count_distribution, log_partition, marginals, sample
from tests.cardinality_oracles import enumerate_states, limit_potential

EXACT = [marginals, log_partition, count_distribution]


def leaf(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return (2 * torch.randn(shape, generator=generator, dtype=dtype)).requires_grad_()


def loss(function, logits, potential=None, **options):
    return function(logits, 3, min_count=1, log_potential=potential, **options).sin().sum()


@pytest.mark.parametrize("function", EXACT)
@pytest.mark.parametrize(("min_count", "k"), [(0, 0), (0, 2), (2, 2), (4, 5), (0, None)])
def test_two_derivatives_under_limits(function, min_count, k):
    call = functools.partial(function, k=k, min_count=min_count)
    assert gradcheck(call, leaf(2, 5), check_forward_ad=True)
    assert gradgradcheck(call, leaf(5))


@pytest.mark.parametrize("function", EXACT)
def test_two_derivatives_under_a_potential_with_a_mask(function):
    def call(logits, potential):
        masked = logits + torch.tensor([0, -torch.inf, 0, 0, 0])
        return function(masked, 3, min_count=1, log_potential=potential)

    assert gradcheck(call, (leaf(2, 5), leaf(5)), check_forward_ad=True)
    assert gradgradcheck(call, (leaf(5), leaf(5)))


@pytest.mark.parametrize("with_potential", [False, True])
def test_the_finite_difference_agrees_with_the_exact_gradient(with_potential):
    logits, potential = leaf(3, 40, dtype=torch.float32), leaf(4, dtype=torch.float32)
    inputs = (logits, potential) if with_potential else (logits,)
    weights = torch.tensor([[0.0], [1e-3], [1e3]]) * torch.linspace(-1, 1, 40)
    gradients = []
    for backward in ("exact", "finite_difference"):
        means = marginals(
            logits + 3, 5, log_potential=potential if with_potential else None, backward=backward
        )
        gradients.append(torch.autograd.grad(means, inputs, weights))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(gradients[0][0][1], gradients[1][0][1], atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize("function", EXACT)
def test_vmap_and_grad_match_a_loop(function):
    logits, potential = leaf(6, 3), leaf(4)
    for extra in [(), (potential,)]:
        gradient = torch.func.grad(functools.partial(loss, function))
        mapped = torch.vmap(gradient, in_dims=(1, *[None] * len(extra)))(logits, *extra)
        (expected,) = torch.autograd.grad(loss(function, logits.T, *extra), logits)
        torch.testing.assert_close(mapped, expected.T)


def test_vmap_over_the_potential_alone():
    logits, potentials = leaf(6), leaf(3, 4)
    mapped = torch.vmap(lambda potential: marginals(logits, log_potential=potential))(potentials)
    torch.testing.assert_close(mapped, marginals(logits, log_potential=potentials))


def test_the_hessian_is_the_covariance():
    logits = leaf(6).detach()
    covariance = enumerate_states(logits, limit_potential(0, 2)).covariance
    np.testing.assert_allclose(torch.func.hessian(log_partition)(logits, 2), covariance, atol=1e-12)
    np.testing.assert_allclose(torch.func.jacrev(marginals)(logits, 2), covariance, atol=1e-12)


@pytest.mark.parametrize(("randomness", "n_distinct"), [("same", 1), ("different", 8)])
def test_sampling_under_vmap(randomness, n_distinct):
    draw = functools.partial(sample, k=9, min_count=9, generator=torch.Generator().manual_seed(0))
    draws = torch.vmap(draw, randomness=randomness)(torch.zeros(8, 40))
    assert (draws.sum(1) == 9).all()
    assert len(draws.unique(dim=0)) == n_distinct


def test_results_may_be_changed_in_place():
    logits = leaf(2, 3, 5)
    (doubled,) = torch.autograd.grad(marginals(logits, 2).mul_(2).sum(), logits)
    (plain,) = torch.autograd.grad(marginals(logits, 2).sum(), logits)
    torch.testing.assert_close(doubled, 2 * plain)


def test_transforms_inside_a_compiled_function():
    per_row = torch.vmap(torch.func.grad(functools.partial(loss, marginals)))
    compiled, logits = torch.compile(lambda x: 2 * per_row(x), backend="aot_eager"), leaf(3, 6)
    torch.testing.assert_close(compiled(logits), 2 * per_row(logits))


def test_compiles_to_one_graph():
    def total(logits, potential):
        hard = sum(loss(function, logits) for function in EXACT)
        soft = sum(loss(function, logits, potential) for function in EXACT)
        by_difference = loss(marginals, logits, backward="finite_difference")
        return hard + soft + by_difference + sample(logits, 2, min_count=2).sum()

    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    inputs = leaf(2, 3, 6), leaf(4)
    ours, theirs = compiled(*inputs), total(*inputs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs) for y in (ours, theirs)))
    with pytest.raises(ValueError, match="is nan"):
        compiled(inputs[0] * torch.nan, inputs[1])
