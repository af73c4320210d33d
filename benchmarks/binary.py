"""Updates and Gibbs sweeps of binary models, against the fastest peer."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import Comparison, Timing, interleaved
from rbmkit import RBM, CardinalityRBM
from rbmkit.datasets import load_binary, load_mnist, load_reference_rbm
from rbmkit.training.trainer import Trainer

_SWEEPS = 20


def _per(timings: dict[str, Timing], count: int) -> dict[str, Timing]:
    return {name: replace(own, median=own.median / count) for name, own in timings.items()}


def _fastest(timings: dict[str, Timing], names: Any) -> str:
    print(
        "Peers, ms:",
        {name: round(1e3 * timings[name].median, 2) for name in names},
        file=sys.stderr,
    )
    return min(names, key=lambda name: timings[name].median)


def _epoch(model: Any, rows: np.ndarray) -> Callable[[], object]:
    """What ``fit`` loops over, as for the peers. Ours includes shuffling, checks and history."""
    fitted = model.set_params(n_iter=0).fit(rows)._fitted
    trainer = Trainer(fitted.learner, fitted.progress, model._rows(rows, fitted.machine))
    return lambda: trainer.run_epoch(lambda: 1.0)


def _updates_on_mnist(data: Path) -> list[Comparison]:
    rows = (load_mnist(data).train[:20_000] > 127).astype(np.float32)
    theirs = peers.epochs(rows, 500, 100)
    ours = {
        "plain": _epoch(RBM(500, random_state=0), rows),
        "limited": _epoch(CardinalityRBM(500, k=50, random_state=0), rows),
    }
    timings = _per(interleaved(ours | theirs, repeats=5), len(rows) // 100)
    peer = _fastest(timings, theirs)
    return [
        Comparison("RBM(500) PCD-1 update, MNIST", peer, timings["plain"], timings[peer], 1 / 3),
        Comparison(
            "CardinalityRBM(500, k=50) update", peer, timings["limited"], timings[peer], 0.5
        ),
    ]


def _updates_on_dna(data: Path) -> Comparison:
    rows = np.tile(load_binary("dna", data).train.astype(np.float32), (5, 1))
    model = RBM(23, batch_size=10, n_chains=10, gibbs_steps=1, random_state=0)
    calls = {
        "ours": _epoch(model, rows),
        "peer": peers.epochs(rows, 23, 10)["scikit-learn"],
    }
    timings = _per(interleaved(calls), len(rows) // 10)
    return Comparison(
        "RBM(23) update, DNA, batch 10", "scikit-learn", timings["ours"], timings["peer"], 1
    )


def _sweeps(data: Path) -> Comparison:
    reference = load_reference_rbm(data)
    parameters = reference.components, reference.intercept_visible, reference.intercept_hidden
    model = RBM.from_parameters(*parameters)
    start = load_binary("mnist", data).train[:1000].astype(np.float32)
    theirs = peers.sweeps(parameters, start, _SWEEPS)
    calls = {"ours": lambda: model.gibbs(start, _SWEEPS)} | theirs
    timings = _per(interleaved(calls, repeats=7), _SWEEPS)
    peer = _fastest(timings, theirs)
    return Comparison("Gibbs sweep, 1,000 chains", peer, timings["ours"], timings[peer], 1 / 4)


def run(data: Path) -> list[Comparison]:
    return [*_updates_on_mnist(data), _sweeps(data), _updates_on_dna(data)]
