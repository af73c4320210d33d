"""Other libraries' binary RBMs behind one interface, with their logging and scoring left out."""

import importlib.util
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]  # Components [N, D], visible, hidden bias.


def starting_parameters(rows: np.ndarray, n_hidden: int) -> Parameters:
    """Small weights, and visible biases from the data, which help every library."""
    mean = rows.mean(0).clip(1e-3, 1 - 1e-3)
    weights = np.random.default_rng(0).normal(0, 0.01, (n_hidden, len(mean)))
    return weights, np.log(mean / (1 - mean)), np.zeros(n_hidden)


class Peer(ABC):
    """A library's model with the given parameters, and ``n_chains`` if it keeps chains."""

    def __init__(self, parameters: Parameters, n_chains: int, device: str = "cpu") -> None:
        self.device = device
        self._build(*(np.array(values, np.float32) for values in parameters), n_chains)

    @abstractmethod
    def _build(self, components: Any, visible: Any, hidden: Any, n_chains: int) -> None: ...

    @abstractmethod
    def update(self, batch: Any, rate: float) -> None:
        """One step of SGD after one sweep."""

    @abstractmethod
    def sweeps(self, start: Any, n_sweeps: int) -> None: ...

    @abstractmethod
    def parameters(self) -> Parameters: ...

    def take(self, rows: np.ndarray) -> Any:
        """Float32 rows in the form and the place that the library wants."""
        return torch.from_numpy(rows).to(self.device)


class ScikitLearn(Peer):
    def _build(self, components, visible, hidden, n_chains):
        self.model = BernoulliRBM(len(hidden), batch_size=n_chains, n_iter=0, random_state=0)
        self.model.fit(np.zeros((1, len(visible)), np.float32))
        self.model.components_ = np.asfortranarray(components)  # As its own fit lays them out.
        self.model.intercept_visible_, self.model.intercept_hidden_ = visible, hidden
        self.generator = np.random.RandomState(0)

    def take(self, rows):
        return rows

    def update(self, batch, rate):
        self.model.learning_rate = rate
        self.model._fit(batch, self.generator)  # partial_fit would add its checks to each.

    def sweeps(self, start, n_sweeps):
        for _ in range(n_sweeps):
            start = self.model.gibbs(start)

    def parameters(self):
        return self.model.components_, self.model.intercept_visible_, self.model.intercept_hidden_


class Rbms(Peer):
    is_centred = False  # Its faster setting. The centred gradient learns better.

    def _build(self, components, visible, hidden, n_chains):
        from rbms.bernoulli_bernoulli.classes import BBRBM

        self.model = BBRBM(*map(self.take, (components.T.copy(), visible, hidden)))
        self.optimizer = torch.optim.SGD(self.model.parameters(), maximize=True)
        self.chains = self.model.init_chains(n_chains)

    def update(self, batch, rate):
        self.optimizer.param_groups[0]["lr"] = rate
        data = self.model.init_chains(len(batch), start_v=batch)
        self.chains = self.model.sample_state(chains=self.chains, n_steps=1)
        self.model.compute_gradient(data, self.chains, centered=self.is_centred)
        self.optimizer.step()

    def sweeps(self, start, n_sweeps):
        chains = self.model.init_chains(len(start), start_v=start)
        self.model.sample_state(chains=chains, n_steps=n_sweeps)

    def parameters(self):
        weights, visible, hidden = (tensor.numpy(force=True) for tensor in self.model.parameters())
        return weights.T, visible, hidden


class Learnergy(Peer):
    """It has only CD-1, which costs the same as PCD-1."""

    def _build(self, components, visible, hidden, n_chains):
        from learnergy.models.bernoulli import RBM

        logging.getLogger("learnergy").setLevel(logging.ERROR)
        self.model = RBM(len(visible), len(hidden)).to(self.device)
        for name, values in (("W", components.T), ("a", visible), ("b", hidden)):
            getattr(self.model, name).data.copy_(self.take(values))

    def update(self, batch, rate):
        model, negative = self.model, self.sweeps(batch, 1)
        model.optimizer.param_groups[0]["lr"] = rate
        model.optimizer.zero_grad()
        (model.energy(batch).mean() - model.energy(negative).mean()).backward()
        model.optimizer.step()

    @torch.no_grad()
    def sweeps(self, start, n_sweeps):
        for _ in range(n_sweeps):
            start = self.model.visible_sampling(self.model.hidden_sampling(start)[1])[1]
        return start

    def parameters(self):
        return tuple(x.numpy(force=True) for x in (self.model.W.T, self.model.a, self.model.b))


def installed(device: str = "cpu") -> dict[str, type[Peer]]:
    """The peers that can run on a device here."""
    in_torch = {"rbms": Rbms, "learnergy": Learnergy}
    found = {name: peer for name, peer in in_torch.items() if importlib.util.find_spec(name)}
    return {"scikit-learn": ScikitLearn} | found if device == "cpu" else found


Calls = dict[str, Callable[[], object]]


def epochs(rows: np.ndarray, n_hidden: int, batch_size: int, device: str = "cpu") -> Calls:
    """One pass over float32 rows for each peer."""

    def epoch_of(peer: Peer) -> Callable[[], object]:
        taken = peer.take(rows)
        batches = [taken[start : start + batch_size] for start in range(0, len(rows), batch_size)]
        return lambda: [peer.update(batch, 0.01) for batch in batches]

    given = starting_parameters(rows, n_hidden), batch_size, device
    return {name: epoch_of(kind(*given)) for name, kind in installed(device).items()}


def sweeps(parameters: Parameters, start: np.ndarray, n_sweeps: int, device: str = "cpu") -> Calls:
    """``n_sweeps`` Gibbs sweeps from ``start`` for each peer."""

    def sweeps_of(peer: Peer) -> Callable[[], object]:
        taken = peer.take(start)
        return lambda: peer.sweeps(taken, n_sweeps)

    return {
        name: sweeps_of(kind(parameters, 1, device)) for name, kind in installed(device).items()
    }
