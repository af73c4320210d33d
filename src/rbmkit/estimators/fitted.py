"""What a fitted estimator holds, and what is derived from it on demand."""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.whitened import encoding_from
from rbmkit.estimators.arguments import seed_from
from rbmkit.inference.clamped import draw_missing, expectations
from rbmkit.inference.posterior import Expectations
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.partition import LogPartition
from rbmkit.machine.build import build
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments
from rbmkit.sampling.trajectory import Trajectory
from rbmkit.storage import format1, format2
from rbmkit.training.settings import Settings
from rbmkit.training.trainer import Progress, map_leaves
from rbmkit.training.update import Learner

Array = NDArray[Any]

_AVERAGED_SWEEPS = 30
DRAWING_SWEEPS = 50


@dataclass
class _Detached:
    """A tensor for pickling. multiprocessing would move a live one to shared memory."""

    values: Array


def _fingerprint(machine: Machine) -> int:
    digest = zlib.crc32(repr(machine.radius).encode())
    for parameter in machine.parameters().values():
        digest = zlib.crc32(parameter.numpy(force=True).data, digest)
    return digest


@dataclass
class Fitted:
    encoding: Encoding
    learner: Learner
    progress: Progress = field(default_factory=Progress)
    faults: list[str] = field(default_factory=list)
    signature: dict[str, Any] | None = None  # Of the run, while ``fit`` can resume it.
    mean_weight: float = 1.0  # Of every row so far, as the user gave them.

    def __post_init__(self) -> None:
        self._derived: dict[str, Any] = {}
        self._derived_from: int | None = None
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
        return self.learner.chains if self.learner.n_updates else None

    @property
    def trajectory(self) -> Trajectory | None:
        """The ladder of frozen checkpoints, if training has left one."""
        tempering = self.learner.tempering
        return tempering.trajectory if tempering and self.learner.n_updates else None

    @property
    def derived(self) -> dict[str, Any]:
        """A store that empties when the parameters change, as anyone with ``machine_`` may do."""
        if (fingerprint := _fingerprint(self.machine)) != self._derived_from:
            self._derived, self._derived_from = {}, fingerprint
        return self._derived

    @property
    def log_partition(self) -> LogPartition | None:
        """log Z, if it is known for the present parameters."""
        return self.derived.get("log_partition") if self._derived else None

    @log_partition.setter
    def log_partition(self, value: LogPartition | None) -> None:
        self.derived["log_partition"] = value

    @property
    def precise(self) -> Machine:
        """The machine in float64, where rounding cannot make a result depend on its batch."""
        derived = self.derived
        if "precise" not in derived:
            twin = self.machine.to(torch.float64)
            twin.load(twin.parameters())  # Ties are derived again, in the new precision.
            derived["precise"] = twin
        machine: Machine = derived["precise"]
        return machine

    def expectations(
        self, gappy: Tensor, n_sweeps: int = _AVERAGED_SWEEPS, seed: int = 0
    ) -> Expectations:
        """Means given the observed entries of each row, in float64."""
        machine = self.precise
        start = self.moments.even_mean(machine)
        return expectations(machine, gappy.to(machine.like), start, n_sweeps, seed)

    def filled(self, v: Tensor, n_sweeps: int = _AVERAGED_SWEEPS, seed: int = 0) -> Tensor:
        """``v`` with each gap at its mean given the rest of its row."""
        gappy = v.isnan().any(1)
        if not gappy.any():
            return v
        return v.index_put((gappy,), self.expectations(v[gappy], n_sweeps, seed).visible.to(v))

    def completed(self, v: Tensor, rng: RandomStream, n_sweeps: int = DRAWING_SWEEPS) -> Tensor:
        """Rows of the even side: ``v`` with its gaps, and any even hidden units, drawn."""
        machine = self.machine
        if not machine.is_deep and not v.isnan().any():
            return v
        return draw_missing(machine, v, self.moments.even_mean(machine), n_sweeps, rng)

    def rng(self, random_state: Any) -> RandomStream:
        """With no ``random_state``, each call draws anew, in a sequence fixed by the fit's seed."""
        if random_state is None:
            seed = self.learner.settings.seed + (next(self._n_draws) << 32)
        else:
            seed = seed_from(random_state)
        return RandomStream(seed, self.machine.device)

    def to_state(self) -> dict[str, Any]:
        """The tree that a model file holds. Its tensors are the live ones."""
        progress = format2.to_record(self.progress, format2.PROGRESS)
        log_z = self.log_partition
        return {
            "encoding": self.encoding.to_state(),
            "blueprint": self.machine.blueprint,
            "settings": format2.to_record(self.learner.settings, format2.SETTINGS),
            "run": self.learner.state(),
            "progress": progress | {"history": format2.history_columns(self.progress.history)},
            "faults": self.faults,
            "log_partition": log_z and format2.to_record(log_z, format2.LOG_PARTITION),
            "signature": self.signature,
            "mean_weight": self.mean_weight,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: torch.device) -> "Fitted":
        machine = build(state["blueprint"], state["run"]["moments"]["mean"].dtype, device)
        settings = Settings(**format2.from_record(state["settings"], format2.SETTINGS))
        learner = Learner(machine, settings, Moments.blank(machine))
        learner.restore(state["run"])
        progress = Progress(**format2.from_record(state["progress"], format2.PROGRESS))
        progress.history = format2.history_entries(state["progress"]["history"])
        encoding = encoding_from(state["encoding"])
        fitted = cls(
            encoding, learner, progress, state["faults"], state["signature"], state["mean_weight"]
        )
        if log_z := state["log_partition"]:
            fitted.log_partition = LogPartition(**format2.from_record(log_z, format2.LOG_PARTITION))
        return fitted

    def detached(self) -> dict[str, Any]:
        """A copy of the state that shares nothing and holds no tensor, for another process."""
        state: dict[str, Any] = map_leaves(
            lambda tensor: _Detached(tensor.numpy(force=True).copy()), Tensor, self.to_state()
        )
        return state

    @classmethod
    def from_detached(cls, state: dict[str, Any], device: torch.device) -> "Fitted":
        tensors = map_leaves(lambda leaf: torch.tensor(leaf.values), _Detached, state)
        return cls.from_state(format1.upgraded_fit(tensors), device)


@torch.no_grad()
def map_rows(rows: Rows, machine: Machine, function: Callable[[Tensor], Tensor]) -> Array:
    """Apply a function of encoded rows a block at a time, filling one output array."""
    start = 0
    for block in rows.chunks(machine.rows_per_block):
        result = function(block).cpu().numpy()
        if start == 0:
            out = np.empty((len(rows), *result.shape[1:]), result.dtype)
        out[start : start + len(block)] = result
        start += len(block)
    return out
