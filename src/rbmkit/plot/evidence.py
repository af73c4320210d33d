"""Everything that is measured of a model on some rows, each thing once and at a bounded cost."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmkit.data.rows import Rows
from rbmkit.estimators.arguments import seed_from
from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.fitted import Array
from rbmkit.kernels.random import RandomStream
from rbmkit.likelihood.rows import free_energy
from rbmkit.machine.machine import side_by_side
from rbmkit.plot import measures
from rbmkit.plot.measures import Paired
from rbmkit.sampling.path import Path

_MOST_ROWS, _MOST_SAMPLES, _MOST_QUERIES, _FEWEST_ROWS = 5000, 1000, 500, 64
_MOST_CELLS = 1e7
# Multiply-adds: of one upward pass over all the rows in hand, and of the search for neighbours.
_ROW_WORK, _SAMPLE_WORK, _GAPPY_WORK, _SEARCH_WORK = 2e10, 1e8, 1e7, 2e11


def checked_model(model: Any) -> BaseRBM:
    if not isinstance(model, BaseRBM):
        raise TypeError(
            "Plots and reports are made for an RBM, CardinalityRBM, SpikeSlabRBM or "
            f"ConvSpikeSlabRBM, not for a {type(model).__name__}. Give the RBM that it holds."
        )
    return model


class Evidence:
    """A model with rows ``X`` and ``samples`` like them, which are drawn if none are given."""

    def __init__(self, model: Any, X: Any, samples: Any = None, random_state: Any = 0) -> None:
        self.model = checked_model(model)
        self.fitted = self.model._fitted
        self.encoding, self.machine = self.fitted.encoding, self.fitted.machine
        self.rows = self.model._rows(X, self.machine)
        self._given_samples, self._seed = samples, seed_from(random_state)

    def _affordable(self, work: float, most: int) -> int:
        width = self.encoding.width + self.machine.n_hidden
        affordable = min(work / self.machine.work_per_row, _MOST_CELLS / width, most)
        return max(int(affordable), _FEWEST_ROWS)

    def _choose(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Some places and the rows there, shuffled so that any first few are typical."""
        n_rows = min(len(rows), self._affordable(_ROW_WORK, _MOST_ROWS))
        places = np.random.default_rng(self._seed).choice(len(rows), n_rows, replace=False)
        in_storage_order = torch.cat(list(rows.subset(np.sort(places)).chunks())).cpu()
        return torch.from_numpy(places), in_storage_order[places.argsort().argsort()]

    @cached_property
    def _chosen(self) -> tuple[Tensor, Tensor]:
        return self._choose(self.rows)

    @property
    def data(self) -> Tensor:
        """Encoded rows of ``X``: all of them, or a random subset."""
        return self._chosen[1]

    @cached_property
    def samples(self) -> Tensor:
        """Encoded samples. Grey levels are probabilities, so their like is E[v | h]."""
        rows = self._given_samples
        if rows is None:
            n_samples = self._affordable(_SAMPLE_WORK, _MOST_SAMPLES)
            is_grey = self.encoding.has_grey_levels
            rows = self.model.sample(n_samples, mean=is_grey, random_state=self._seed)
        return self._choose(self.model._rows(rows, self.machine))[1]

    def _head(self, gappy_work: float) -> Tensor:
        """``data``, or fewer rows if they have gaps, each of which costs a Markov chain."""
        has_gaps = self.data.isnan().any()
        return self.data[: self._affordable(gappy_work, 1000)] if has_gaps else self.data

    @cached_property
    def activity(self) -> Tensor:
        """E[h | v] of shape (rows, N), given one draw of any missing cells."""
        machine, blocks = self.machine, []
        stream = RandomStream(self._seed, machine.device)
        for v in self._head(20 * _GAPPY_WORK).split(machine.rows_per_block):
            fields = machine.up(self.model._completed(v.to(machine.device), stream))
            blocks.append(side_by_side(machine.activities(fields)).cpu())
        return torch.cat(blocks)

    @cached_property
    def means(self) -> Paired:
        first = self.encoding.n_bernoulli
        real = slice(first, first + self.encoding.n_gaussian)
        return measures.means(self.data, self.samples, real)

    @cached_property
    def correlations(self) -> Paired:
        return measures.correlations(self.data, self.samples, self.encoding.unit_column)

    @cached_property
    def n_searched(self) -> int:
        """How many rows of ``X`` the search for neighbours covers."""
        affordable = int(_SEARCH_WORK / (2 * _MOST_QUERIES * max(self.encoding.width, 500)))
        return min(len(self.rows), max(affordable, len(self.data)))

    @cached_property
    def distances(self) -> Paired:
        """From rows, and from as many samples, to the nearest other row of ``X``.

        A discrete column that differs adds 1, and a real one its squared standardised difference.
        """
        n = min(_MOST_QUERIES, len(self.data), len(self.samples))
        rows, places = self.data[:n], self._chosen[0][:n].numpy()
        # Gaps make chance matches likelier, so the samples are given the same ones.
        samples = self.samples[:n].where(~rows.isnan(), torch.nan)
        searched = np.arange(self.n_searched) * len(self.rows) // self.n_searched
        at = searched.searchsorted(places).clip(max=len(searched) - 1)
        itself = torch.from_numpy(np.append(np.where(searched[at] == places, at, -1), [-1] * n))
        weights = rows.new_ones(self.encoding.width)
        weights[self.encoding.n_bernoulli + self.encoding.n_gaussian :] = 0.5
        blocks = (block.cpu() for block in self.rows.subset(searched).chunks(2048))
        found = measures.nearest(torch.cat([rows, samples]), blocks, itself, weights)
        return Paired(found[:n], found[n:]).known()

    @cached_property
    def likelihoods(self) -> tuple[Array, Array]:
        """log p(x) of some rows in the user's units, under the model and independent columns."""
        fitted, machine = self.fitted, self.fitted.precise
        rows = self._head(_GAPPY_WORK).to(machine.visible.bias)
        blocks = rows.split(machine.rows_per_block)
        energies = torch.cat([free_energy(machine, fitted.moments, v) for v in blocks])
        own = -energies - self.model.log_partition().value
        baseline = Path(machine, fitted.moments).base.log_marginal(rows)
        shift = fitted.log_scale(rows)
        return (own - shift).cpu().numpy(), (baseline - shift).cpu().numpy()

    @cached_property
    def has_grey_levels(self) -> bool:
        binary = self.data[:, : self.encoding.n_bernoulli]
        return bool(((binary > 0) & (binary < 1)).any())
