"""Updates that a GPU replays as one captured graph, which gathers its own batch."""

import operator
from collections.abc import Callable

import torch
from torch import Tensor

from rbmkit.data.cells import Array
from rbmkit.data.rows import Rows
from rbmkit.kernels import replay
from rbmkit.training.shard import Shard
from rbmkit.training.update import Learner


class _Update:
    """The update for batches of one size, which reads its indices from a fixed buffer."""

    def __init__(self, learner: Learner, rows: Rows, size: int) -> None:
        like, self._rows = learner.machine.like, rows
        indices = like.new_zeros(size, dtype=torch.int64)
        gather: Callable[[Tensor], Tensor] | None = rows.gatherer()
        # Rows too many to keep on the device cross to it a batch at a time.
        batch = like.new_empty(size if gather is None else 0, rows.width)
        self._indices, self._batch, has_gaps = indices, batch, rows.has_missing

        def step() -> None:
            row_weights = None if rows.weights is None else rows.weights.index_select(0, indices)
            learner.update(gather(indices) if gather else batch, row_weights, has_gaps=has_gaps)

        self._replay = replay.Replay(step, like.device)

    def __call__(self, indices: Array) -> None:
        self._indices.copy_(torch.from_numpy(indices.astype("int64")), non_blocking=True)
        if len(self._batch):
            self._batch.copy_(self._rows.take(indices))
        self._replay()


class GraphShard(Shard):
    """The shard of a process that trains alone on a GPU. Its results are those of ``Shard``."""

    def __init__(self, learner: Learner, rows: Rows) -> None:
        super().__init__(learner, rows)
        self._updates: dict[int, _Update] = {}  # An epoch's batches have at most two sizes.
        self._frozen: list[object] = []

    def _replaceable(self) -> list[object]:
        """What a graph holds on to, and the host may replace between two updates."""
        learner, state = self.learner, self.learner.sampler_state
        held = learner.settings, learner.optimizer, learner.machine.radius, self.rows.weights
        return [
            *held,
            *vars(learner.sampler).values(),
            *state.chains.values(),
            *state.shared.values(),
        ]

    def update(self, indices: Array, rate: float) -> None:
        learner = self.learner
        learner.begin_update(rate)
        now = self._replaceable()
        if len(now) != len(self._frozen) or not all(map(operator.is_, now, self._frozen)):
            self._updates, self._frozen = {}, now
        if len(indices) not in self._updates:
            self._updates[len(indices)] = _Update(learner, self.rows, len(indices))
        self._updates[len(indices)](indices)
        learner.end_update()


def lone_shard(learner: Learner, rows: Rows) -> Shard:
    """The shard of a process that trains alone, with graphs where its device has them.

    A user's penalty may follow a schedule of its own, which no rehearsal would see.
    """
    has_graphs = replay.recorder_for(learner.machine.device) is not None
    return (GraphShard if has_graphs and learner.penalty is None else Shard)(learner, rows)
