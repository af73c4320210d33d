"""The one-call update of a small binary machine, against the general path."""

import pytest
import torch

from rbmkit import RBM, CardinalityRBM
from rbmkit.training.learner import Learner


def coins(*shape):
    return (torch.rand(*shape, generator=torch.Generator().manual_seed(0)) < 0.3).float()


def learner_of(model, rows):
    return model.set_params(random_state=0).partial_fit(rows)._fitted.learner


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("n_visible", "n_hidden", "n_rows", "n_chains", "n_sweeps"),
    [(1, 2, 1, 1, 1), (7, 1, 3, 5, 2), (180, 23, 10, 10, 1), (127, 129, 37, 50, 3)],
)
def test_it_draws_the_same_chains_and_finds_the_same_gradient(
    n_visible, n_hidden, n_rows, n_chains, n_sweeps, is_weighted
):
    model = RBM(n_hidden, n_chains=n_chains, gibbs_steps=n_sweeps, visible="bernoulli")
    fused = learner_of(model, coins(50, n_visible))
    generator = torch.Generator().manual_seed(1)
    for parameter in fused.machine.parameters().values():
        parameter.normal_(0, 0.5, generator=generator)
    general = Learner.from_state(fused.to_state(), "cpu")
    general._small = None
    assert fused._small.max_rows >= n_rows + n_chains
    batch = coins(n_visible, n_rows).T
    weights = torch.linspace(0.5, 1.5, n_rows) if is_weighted else None
    for _ in range(2):
        found, expected = fused.gradient(batch, weights), general.gradient(batch, weights)
        torch.testing.assert_close(found, expected)
        assert torch.equal(fused.phase.chains, general.phase.chains)
        assert torch.equal(fused.stream.state, general.stream.state)


@pytest.mark.parametrize(
    "model",
    [RBM(4, algorithm="cd"), RBM(4, algorithm="pt"), RBM(4, visible="gaussian"), CardinalityRBM(4)],
    ids=repr,
)
def test_other_models_and_algorithms_take_the_general_path(model):
    assert learner_of(model, coins(50, 6))._small is None


@pytest.mark.parametrize(("algorithm", "key"), [("pcd", "chains"), ("pt", "states")])
def test_saved_chains_of_another_width_are_refused(algorithm, key):
    state = learner_of(RBM(4, algorithm=algorithm), coins(50, 6)).to_state()
    state["phase"][key] = state["phase"][key][..., :5]
    with pytest.raises(ValueError, match="do not fit"):
        Learner.from_state(state, "cpu")


def test_the_kernel_refuses_rows_that_it_would_read_past():
    with pytest.raises(ValueError, match="do not fit"):
        learner_of(RBM(4, gibbs_steps=1), coins(50, 6)).gradient(coins(3, 5))
