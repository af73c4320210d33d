"""The ladder of a model's own past: frozen checkpoints of its training, and the way between them.

Temperature crosses a first-order transition on clustered data. Training splits the modes one at a
time and keeps their weights near the data's, so its trajectory has no such barrier (Béreux,
Decelle, Furtlehner, Rosset and Seoane).
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine
from rbmkit.machine.moments import Moments
from rbmkit.machine.tensors import Parameters
from rbmkit.sampling.clusters import Clusters
from rbmkit.sampling.ladder import Ladder
from rbmkit.sampling.population import Population, climb
from rbmkit.sampling.temperatures import Temperatures, TemperedMachine

_BASE_STEPS = 16  # The first rung has next to no weights, so it lies close to independent units.
_LONGEST_LINK = 5.0  # Longer ones cut corners of the trajectory, where a mode may all but vanish.
_MOST_RUNGS = 48
_DATA_QUANTILE, _DATA_SHARE = 0.9, 0.25
_LEAST_SWEEPS, _LEAST_SWEEPS_A_NAT = 64, 8
_LEAST_CLIMBERS, _MOST_CLIMBERS = 1000, 4000
_LEAST_SPACING, _FEWEST_FAMILIES = 20, 20

NO_TRAJECTORY = (
    'method="trajectory" needs the ladder that training by algorithm="ptt" leaves, and this model '
    'has none. Fit it so, or use method="auto".'
)


def frozen(machine: Machine) -> Parameters:
    """A copy of the parameters, which is never written into."""
    return {name: live.clone() for name, live in machine.parameters().items()}


def distance(machine: Machine, other: Machine, rows: Tensor, data: Tensor | None = None) -> float:
    """The deviation in nats of the change in free energy, over ``rows`` of either model.

    A mode can grow where no such row lies yet. So it is at least a share of the change at ``data``.
    """
    both = rows if data is None else torch.cat([rows, data])
    change = machine.free_energy(both) - other.free_energy(both)
    deviation, mean = torch.std_mean(change[: len(rows)], correction=0)
    if data is None:
        return float(deviation)
    at_data = (change[len(rows) :] - mean).abs().quantile(_DATA_QUANTILE)
    return float(torch.maximum(deviation, _DATA_SHARE * at_data))


def thawed(machine: Machine, rung: Parameters) -> Machine:
    """A machine like that one, with a rung's parameters."""
    other = machine.to()
    other.load(rung)
    return other


class FrozenModels(Ladder):
    """The straight way in parameters through ``rungs``, oldest first, to ``machine``.

    ``steps`` gives the number of rungs of this ladder on the link above each frozen model.
    """

    def __init__(
        self, machine: Machine, moments: Moments, rungs: list[Parameters], steps: list[int]
    ) -> None:
        self.machine, self.moments, self._ends = machine, moments, [*rungs, machine.parameters()]
        places = [(link, step / n) for link, n in enumerate(steps) for step in range(n)]
        self._places = [(len(steps), 0.0), *reversed(places)]
        self.oldest = len(places)  # The rung of the first frozen model.
        # Neighbouring rungs differ in parity, so a walk loads each model once.
        self._models, self._loaded = [machine.to(), machine.to()], [0, 0]

    def model(self, rung: int) -> Machine:
        """The machine of a rung down to ``oldest``, until another is asked for."""
        if rung == 0:
            return self.machine
        model, (link, share) = self._models[rung % 2], self._places[rung]
        if self._loaded[rung % 2] != rung:
            below, above = self._ends[link : link + 2]
            model.load({name: start.lerp(above[name], share) for name, start in below.items()})
            if share:
                model.constrain()
            self._loaded[rung % 2] = rung
        return model

    @functools.cached_property
    def _base(self) -> Temperatures:
        first = TemperedMachine(self.model(self.oldest).to(), self.moments)
        return Temperatures.for_annealing(first, _BASE_STEPS)

    def __len__(self) -> int:
        return self.oldest + _BASE_STEPS + 1

    def draw_base(self, n_rows: int, rng: RandomStream) -> Tensor:
        return self._base.draw_base(n_rows, rng)

    def base_log_partition(self) -> Tensor:
        return self._base.base_log_partition()

    def log_density(self, x: Tensor, rung: int) -> Tensor:
        if rung > self.oldest:
            return self._base.log_density(x, rung - self.oldest)
        return -self.model(rung).free_energy(x)

    def sweep(self, x: Tensor, rung: int, rng: RandomStream, free: Tensor | None = None) -> Tensor:
        if rung > self.oldest:
            return self._base.sweep(x, rung - self.oldest, rng, free)
        return self.model(rung).sweep(x, rng, free=free)

    def move(
        self, x: Tensor, source: int, target: int, rng: RandomStream, free: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if min(source, target) >= self.oldest:
            return self._base.move(x, source - self.oldest, target - self.oldest, rng, free)
        before, model = self.log_density(x, source), self.model(target)
        inputs = model.up(x)
        gain = model.odd_log_partition(inputs) - model.even_energy(x) - before
        return gain, model.sweep(x, rng, inputs, free)


@dataclass(frozen=True)
class Trajectory:
    """Frozen models, oldest first, and the ``distance`` from each to the next.

    ``n_sweeps`` is what a climb can afford, in proportion to what training cost.
    """

    rungs: list[Parameters]
    lengths: list[float]
    clusters: Clusters
    n_sweeps: int = 0

    def extended(self, machine: Machine, rows: Tensor, data: Tensor) -> Self:
        """With the machine on top, in place of the last rung where that is not needed.

        ``rows`` stand for the machine.
        """
        rungs, lengths = self.rungs, self.lengths
        # A long run must not fill the memory, so links grow as the rungs run out.
        longest = _LONGEST_LINK * max(1.0, 2.0 ** (len(rungs) - _MOST_RUNGS))
        if (
            lengths
            and (length := distance(machine, thawed(machine, rungs[-2]), rows, data)) < longest
        ):
            rungs, lengths = rungs[:-1], lengths[:-1]
        else:
            length = distance(machine, thawed(machine, rungs[-1]), rows, data)
        return replace(self, rungs=[*rungs, frozen(machine)], lengths=[*lengths, length])

    def leads_to(self, machine: Machine, rows: Tensor) -> bool:
        """Whether a machine is as near to the last rung as the rungs are to each other."""
        return distance(machine, thawed(machine, self.rungs[-1]), rows) < _LONGEST_LINK

    def ladder(
        self, machine: Machine, moments: Moments, rows: Tensor, n_sweeps: int | None = None
    ) -> FrozenModels:
        """About ``n_sweeps`` evenly spaced rungs, up to a machine that need not be the last frozen.

        ``rows`` stand for the machine, or for one near it.
        """
        lengths = [*self.lengths, distance(machine, thawed(machine, self.rungs[-1]), rows)]
        whole = max(sum(lengths), 1e-6)
        n_sweeps = n_sweeps or max(
            self.n_sweeps, _LEAST_SWEEPS, math.ceil(_LEAST_SWEEPS_A_NAT * whole)
        )
        steps = [max(1, round(n_sweeps * length / whole)) for length in lengths]
        return FrozenModels(machine, moments, self.rungs, steps)


class Climbed(NamedTuple):
    """Samples, the independent rows that they are worth at least, and what was needed of that."""

    rows: Tensor
    n_effective: float
    n_needed: float
    n_sweeps: int


def draw(
    trajectory: Trajectory,
    machine: Machine,
    moments: Moments,
    chains: Tensor,
    n_samples: int,
    rng: RandomStream,
    n_sweeps: int | None = None,
) -> Climbed:
    """Fresh samples that climb the ladder. The training ``chains`` only measure its last link.

    Unless ``n_sweeps`` is given, a climb that too few families survive is made again more slowly.
    """
    n_climbers = min(max(2 * n_samples, _LEAST_CLIMBERS), _MOST_CLIMBERS)
    n_needed = min(max(n_samples / 10, _FEWEST_FAMILIES), 100)
    ladder = trajectory.ladder(machine, moments, chains, n_sweeps)
    population = climb(ladder, n_climbers, trajectory.clusters, rng)
    if n_sweeps is None and population.n_effective < n_needed:
        ladder = trajectory.ladder(machine, moments, chains, 4 * ladder.oldest)
        population = climb(ladder, n_climbers, trajectory.clusters, rng)
    rows = _parted(population, machine, n_samples, ladder.oldest, rng)
    return Climbed(rows, population.n_effective, n_needed, ladder.oldest)


def redraw(
    trajectory: Trajectory,
    machine: Machine,
    population: Population,
    n_samples: int,
    rng: RandomStream,
) -> Climbed:
    """Samples from a population that has already climbed to the machine."""
    rows = _parted(population, machine, n_samples, trajectory.n_sweeps, rng)
    return Climbed(rows, population.n_effective, _FEWEST_FAMILIES, trajectory.n_sweeps)


def _parted(
    population: Population, machine: Machine, n_samples: int, n_climbed: int, rng: RandomStream
) -> Tensor:
    """The modes' weights are settled. Further sweeps part the copies that resampling makes."""
    n_rounds = math.ceil(n_samples / len(population.rows))
    x, rounds = population.draw(math.ceil(n_samples / n_rounds), rng), []
    for _ in range(n_rounds):
        rounds.append(x := machine.sweep(x, rng, n_sweeps=max(n_climbed // 16, _LEAST_SPACING)))
    return torch.cat(rounds)[:n_samples]
