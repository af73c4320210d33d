"""The peers' training updates and Gibbs sweeps, with their logging and scoring left out."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

Calls = dict[str, Callable[[], object]]


def _learnergy(n_visible: int, n_hidden: int) -> torch.nn.Module | None:
    try:
        from learnergy.models.bernoulli import RBM
    except ImportError:
        return None
    logging.getLogger("learnergy").setLevel(logging.ERROR)
    return RBM(n_visible, n_hidden, learning_rate=0.01)


def _rbms(weights: np.ndarray, visible: np.ndarray, hidden: np.ndarray) -> Any:
    if importlib.util.find_spec("rbms") is None:
        return None
    from rbms.bernoulli_bernoulli.classes import BBRBM

    return BBRBM(*(torch.tensor(own, dtype=torch.float32) for own in (weights, visible, hidden)))


def _rbms_epoch(model: Any, batches: Sequence[torch.Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, maximize=True)
    chains = model.init_chains(len(batches[0]))

    def epoch() -> None:
        for batch in batches:
            data = model.init_chains(len(batch), start_v=batch)
            chains.update(model.sample_state(chains=chains, n_steps=1))
            model.compute_gradient(data, chains, centered=False)  # Its faster setting.
            optimizer.step()

    return epoch


def epochs(rows: np.ndarray, n_hidden: int, batch_size: int) -> Calls:
    """One pass over float32 rows for each peer. learnergy has only CD-1, which costs the same."""
    theirs = BernoulliRBM(n_hidden, learning_rate=0.01, batch_size=batch_size, random_state=0)
    theirs.set_params(n_iter=1).fit(rows)
    generator, starts = np.random.RandomState(0), range(0, len(rows), batch_size)

    def scikit_learn() -> None:
        for start in starts:  # What fit loops over; partial_fit would add its checks to each.
            theirs._fit(rows[start : start + batch_size], generator)

    calls: Calls = {"scikit-learn": scikit_learn}
    batches = torch.from_numpy(rows).split(batch_size)
    start_at = theirs.components_.T.copy(), theirs.intercept_visible_, theirs.intercept_hidden_
    if (other := _rbms(*start_at)) is not None:
        calls["rbms"] = _rbms_epoch(other, batches)
    if (model := _learnergy(rows.shape[1], n_hidden)) is not None:

        def learnergy() -> None:
            for batch in batches:
                with torch.no_grad():
                    negative = _learnergy_sweep(model, batch)
                model.optimizer.zero_grad()
                (model.energy(batch).mean() - model.energy(negative).mean()).backward()
                model.optimizer.step()

        calls["learnergy"] = learnergy
    return calls


def _learnergy_sweep(model: torch.nn.Module, v: torch.Tensor) -> torch.Tensor:
    return model.visible_sampling(model.hidden_sampling(v)[1])[1]


def sweeps(parameters: tuple[np.ndarray, ...], start: np.ndarray, n_sweeps: int) -> Calls:
    """``n_sweeps`` Gibbs sweeps from ``start`` under (components, visible bias, hidden bias)."""
    components, visible, hidden = (own.astype(np.float32) for own in parameters)
    theirs = BernoulliRBM(len(hidden), n_iter=0, random_state=0).fit(start)
    theirs.components_, theirs.intercept_visible_, theirs.intercept_hidden_ = (
        components,
        visible,
        hidden,
    )

    def scikit_learn() -> None:
        v = start
        for _ in range(n_sweeps):
            v = theirs.gibbs(v)

    calls: Calls = {"scikit-learn": scikit_learn}
    if (other := _rbms(components.T.copy(), visible, hidden)) is not None:
        chains = other.init_chains(len(start), start_v=torch.from_numpy(start))
        calls["rbms"] = lambda: other.sample_state(chains=chains, n_steps=n_sweeps)
    if (model := _learnergy(len(visible), len(hidden))) is not None:
        for name, value in (("W", components.T), ("a", visible), ("b", hidden)):
            getattr(model, name).data.copy_(torch.from_numpy(value))

        @torch.no_grad()
        def learnergy() -> None:
            v = torch.from_numpy(start)
            for _ in range(n_sweeps):
                v = _learnergy_sweep(model, v)

        calls["learnergy"] = learnergy
    return calls
