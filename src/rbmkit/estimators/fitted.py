"""What a fitted estimator holds, and the plumbing that its methods share."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.table import as_table
from rbmkit.estimators.arguments import seed_from, torch_device
from rbmkit.estimators.persistence import Savable
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.partition import LogPartition
from rbmkit.machine.build import converted
from rbmkit.machine.machine import Machine
from rbmkit.sampling.clamped import Posterior, posterior
from rbmkit.sampling.path import Moments
from rbmkit.training.learner import Learner
from rbmkit.training.trainer import Progress, map_leaves

Array = NDArray[Any]

_CLAMPED_SWEEPS = 30


@dataclass
class _Detached:
    """A tensor for pickling. multiprocessing would move a live one to shared memory."""

    values: Array


@dataclass
class Fitted:
    encoding: Encoding
    learner: Learner
    progress: Progress = field(default_factory=Progress)
    faults: list[str] = field(default_factory=list)
    log_partition: LogPartition | None = None
    signature: dict[str, Any] | None = None  # Of the run, while ``fit`` can resume it.
    mean_weight: float = 1.0  # Of every row so far, as the user gave them.

    def __post_init__(self) -> None:
        self._precise: Machine | None = None
        self._n_draws = itertools.count(1)

    @property
    def machine(self) -> Machine:
        return self.learner.machine

    @property
    def moments(self) -> Moments:
        return self.learner.moments

    @property
    def chains(self) -> Tensor | None:
        """The training chains, or None for a model that was never trained."""
        return self.learner.phase.chains if self.learner.n_updates else None

    @property
    def precise(self) -> Machine:
        """The machine in float64, where rounding cannot make a result depend on its batch."""
        if self._precise is None:
            device = self.machine.device
            self._precise = converted(
                self.machine, torch.float64, "cpu" if device.type == "mps" else device
            )
        return self._precise

    def log_scale(self, v: Tensor) -> Tensor:
        """How far each row's log-density in the machine's units exceeds that in the user's."""
        real = slice(
            self.encoding.n_bernoulli, self.encoding.n_bernoulli + self.encoding.n_gaussian
        )
        return (~v[:, real].isnan()).to(v) @ v.new_tensor(np.log(self.encoding.scale[real]))

    def posterior(self, gappy: Tensor, n_sweeps: int = _CLAMPED_SWEEPS, seed: int = 0) -> Posterior:
        """Expectations given the observed entries of each row, in float64."""
        rows, start = (own.to(self.precise.visible.bias) for own in (gappy, self.moments.mean))
        return posterior(self.precise, rows, start, n_sweeps, seed)

    def filled(self, v: Tensor, n_sweeps: int = _CLAMPED_SWEEPS, seed: int = 0) -> Tensor:
        """``v`` with each gap at its mean given the rest of its row."""
        gappy = v.isnan().any(1)
        if not gappy.any():
            return v
        return v.index_put((gappy,), self.posterior(v[gappy], n_sweeps, seed).visible.to(v))

    def forget_derived(self) -> None:
        """Call when the parameters have changed."""
        self._precise = self.log_partition = None

    def stream(self, random_state: Any) -> RandomStream:
        """With no ``random_state``, each call draws anew, in a sequence fixed by the fit's seed."""
        if random_state is None:
            seed = self.learner.settings.seed + (next(self._n_draws) << 32)
        else:
            seed = seed_from(random_state)
        return RandomStream(seed, self.machine.device)

    def to_state(self) -> dict[str, Any]:
        return {
            "encoding": self.encoding.to_state(),
            "learner": self.learner.to_state(),
            "progress": dict(vars(self.progress)),
            "faults": self.faults,
            "log_partition": self.log_partition and dict(vars(self.log_partition)),
            "signature": self.signature,
            "mean_weight": self.mean_weight,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device) -> "Fitted":
        return cls(
            Encoding.from_state(state["encoding"]),
            Learner.from_state(state["learner"], device),
            Progress(**state["progress"]),
            state["faults"],
            state["log_partition"] and LogPartition(**state["log_partition"]),
            state["signature"],
            state["mean_weight"],
        )

    def detached(self) -> dict[str, Any]:
        """A copy of the state that shares nothing and holds no tensor, for another process."""
        state: dict[str, Any] = map_leaves(
            lambda tensor: _Detached(tensor.numpy(force=True).copy()), Tensor, self.to_state()
        )
        return state

    @classmethod
    def from_detached(cls, state: dict[str, Any], device: torch.device) -> "Fitted":
        tensors = map_leaves(lambda leaf: torch.tensor(leaf.values), _Detached, state)
        return cls.from_state(tensors, device)


class Model(Savable, BaseEstimator):  # type: ignore[misc]
    """An estimator whose whole fitted state is one ``Fitted``."""

    device: Any
    dtype: Any
    random_state: Any

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        fitted: Fitted = self._state
        return fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fitted_state(self) -> dict[str, Any]:
        return self._fitted.to_state()

    def _restore(self, state: dict[str, Any]) -> None:
        self._state = Fitted.from_state(state, torch_device(self.device))

    def __getstate__(self) -> dict[str, Any]:
        # Pickle would cut the machine's views loose from the tensors that they share.
        state = dict(super().__getstate__())
        return state | ({"_state": self._fitted.detached()} if "_state" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_state" in state:
            self._state = Fitted.from_detached(state["_state"], torch_device(self.device))

    def _stream(self, random_state: Any) -> RandomStream:
        """An unseeded model must not repeat its draws each time that it is loaded or copied."""
        fitted = self._fitted
        is_unseeded = random_state is None and self.random_state is None
        return fitted.stream(seed_from(None) if is_unseeded else random_state)

    def _flat(self, X: Any, machine: Machine) -> Any:
        """``X`` with one row for each example."""
        return X

    def _shaped(self, rows: Any) -> Any:
        """The inverse of ``_flat``."""
        return rows

    def _rows(self, X: Any, machine: Machine, weights: Any = None) -> Rows:
        encoding = self._fitted.encoding
        table = encoding.align(as_table(self._flat(X, machine)), type(self).__name__)
        return Rows(table, encoding, dtype=machine.dtype, device=machine.device, weights=weights)

    def _map(self, X: Any, machine: Machine, function: Callable[[Tensor], Tensor]) -> Array:
        """Apply a function of encoded rows a block at a time, filling one output array."""
        return self._map_rows(self._rows(X, machine), machine, function)

    @staticmethod
    def _map_rows(rows: Rows, machine: Machine, function: Callable[[Tensor], Tensor]) -> Array:
        start = 0
        for block in rows.chunks(machine.rows_per_block):
            result = function(block).cpu().numpy()
            if start == 0:
                out = np.empty((len(rows), *result.shape[1:]), result.dtype)
            out[start : start + len(block)] = result
            start += len(block)
        return out

    def _decode(self, units: Any, *, snap: bool, like: Any = None) -> Any:
        """Rows like the training data, with the index of ``like`` if both are data frames."""
        rows = self._fitted.encoding.decode(units, snap=snap)
        if hasattr(rows, "iloc") and hasattr(like, "iloc"):
            rows.index = like.index
        return self._shaped(rows)

    @staticmethod
    def _warn(messages: list[str], category: type[Warning]) -> None:
        for message in messages:
            warnings.warn(message, category, stacklevel=3)
