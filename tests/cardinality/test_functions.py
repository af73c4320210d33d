import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rbmkit.cardinality import count_distribution, log_partition, marginals, sample
from tests.cardinality_oracles import assert_fits, enumerate_states, limit_potential, state_numbers

EXACT = [marginals, log_partition, count_distribution]
VALUES = st.one_of(
    st.floats(-4, 4, width=32),
    st.floats(-1e4, 1e4, width=32),
    st.sampled_from([0.0, 30.0, 1e4, -1e4, -np.inf]),
)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@st.composite
def problems(draw):
    logits = draw(st.lists(VALUES, min_size=1, max_size=8))
    min_count = draw(st.integers(0, int(np.isfinite(logits).sum())))
    k = draw(st.integers(min_count, len(logits) + 1))
    potential = draw(st.none() | st.lists(VALUES, min_size=min_count + 1, max_size=10))
    if potential is not None:
        potential[min_count] = draw(st.floats(-4, 4, width=32))
    return logits, min_count, k, potential


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(problems(), st.sampled_from([(torch.float32, 1e-5), (torch.float64, 1e-10)]))
def test_everything_matches_enumeration(problem, precision):
    (logits, min_count, k, potential), (dtype, tolerance) = problem, precision
    x = torch.tensor(logits, dtype=dtype, requires_grad=True)
    options, combined = {"min_count": min_count}, limit_potential(min_count, k)
    if potential is not None:
        options["log_potential"] = torch.tensor(potential, dtype=dtype)
        combined = combined[: len(potential)] + potential[: k + 1]
    exact = enumerate_states(logits, combined)

    means, vector = marginals(x, k, **options), noise(len(logits)).to(dtype)
    for ours, theirs in [
        (means, exact.marginals),
        (log_partition(x, k, **options), exact.log_partition),
        (count_distribution(x, k, **options), exact.counts),
    ]:
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours.detach(), theirs, atol=tolerance, rtol=tolerance / 10)
    (gradient,) = torch.autograd.grad(means, x, vector)
    np.testing.assert_allclose(gradient, exact.covariance @ vector.numpy(), atol=10 * tolerance)
    assert ((means >= 0) & (means <= 1)).all()
    assert not means[x.isinf()].any()
    draw = sample(x, k, **options, generator=torch.Generator().manual_seed(0))
    assert exact.probabilities[state_numbers(draw[None])] > 0


@pytest.mark.parametrize("potential", [None, torch.tensor([0.0, 1, -2, 0.5, 9])])
def test_samples_fit_the_joint_distribution(potential):
    logits, generator = noise(6), torch.Generator().manual_seed(0)
    options = {"min_count": 1, "log_potential": potential, "generator": generator}
    draws = sample(logits.expand(20_000, -1), 3, **options)
    combined = limit_potential(1, 3) + (0 if potential is None else potential[:4].numpy())
    assert_fits(state_numbers(draws), enumerate_states(logits, combined).probabilities)


def test_a_seed_repeats_and_a_generator_moves_on():
    logits, generator = noise(4, 50), torch.Generator().manual_seed(1)
    first, second = (sample(logits, 5, generator=generator) for _ in range(2))
    assert not torch.equal(first, second)
    with torch.random.fork_rng():
        torch.manual_seed(1)
        assert torch.equal(sample(logits, 5), first)


def test_no_limit_gives_independent_units():
    logits = noise(3, 200)
    torch.testing.assert_close(marginals(logits), logits.sigmoid())
    torch.testing.assert_close(log_partition(logits), torch.nn.functional.softplus(logits).sum(1))


@pytest.mark.parametrize("function", EXACT)
def test_any_batch_shape_and_layout(function):
    logits = noise(7, 3, 4).permute(2, 1, 0)[::2]
    by_row = torch.stack([function(row, 2) for row in logits.reshape(6, 7)])
    torch.testing.assert_close(function(logits, 2), by_row.unflatten(0, (2, 3)))


@pytest.mark.parametrize("function", EXACT)
def test_a_potential_broadcasts_both_ways(function):
    logits, potential = noise(3, 6), noise(2, 1, 4)
    by_row = [[function(x, log_potential=row[0]) for x in logits] for row in potential]
    expected = torch.stack([torch.stack(rows) for rows in by_row])
    torch.testing.assert_close(function(logits, log_potential=potential), expected)


@pytest.mark.parametrize("potential", [None, torch.zeros(3)])
@pytest.mark.parametrize("shape", [(0, 5), (2, 0, 5), (2, 0)])
def test_empty_input(shape, potential):
    logits, options = torch.zeros(shape), {"k": 2, "log_potential": potential}
    assert marginals(logits, **options).shape == sample(logits, **options).shape == shape
    assert torch.equal(log_partition(logits, **options), torch.zeros(shape[:-1]))
    assert count_distribution(logits, **options).shape == (*shape[:-1], shape[-1] + 1)


def test_half_precision_is_computed_in_float32():
    logits = noise(3, 20).bfloat16()
    assert torch.equal(marginals(logits, 4), marginals(logits.float(), 4).bfloat16())


@pytest.mark.parametrize("function", [*EXACT, sample])
def test_meta_tensors_get_the_right_shape(function):
    logits = noise(2, 3, 6)
    assert function(logits.to("meta"), 2).shape == function(logits, 2).shape
