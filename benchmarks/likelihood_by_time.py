"""Held-out likelihood against training time, for rbmkit and each peer on the same budgets.

The data is thresholded MNIST. At each budget a library trains once with each of its four settings.
Validation rows choose among them, and the test rows score the choice. Time is CPU time on one
thread, so a busy machine disturbs it little.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import peers
from rbmkit import RBM
from rbmkit.datasets import load_mnist
from rbmkit.exceptions import RBMWarning

N_HIDDEN = 100
BUDGETS = (5, 10, 20)
# Learning rate and batch size. The peers use SGD, and rbmkit Adam.
PEER_SETTINGS = ((0.03, 20), (0.1, 20), (0.1, 100), (0.3, 100))
OUR_SETTINGS = (("auto", 100), (0.003, 100), (0.01, 100), (0.03, 100))
_OURS = {"algorithm": "pcd", "gibbs_steps": 1, "random_state": 0}
_ANNEALING = {"n_chains": 64, "n_steps": 1000, "random_state": 0}
_WARMING_ROWS = 1000
_EPOCHS: dict[float, int] = {}  # For each budget, how many the last fit could have afforded.


def _train_peer(kind: type[peers.Peer], rows: np.ndarray, seconds: float, rate, batch_size) -> RBM:
    """The peers have no schedule, so they get one: a fall to zero over the second half."""
    torch.manual_seed(0)
    generator, start = np.random.default_rng(0), time.process_time()
    peer = kind(peers.starting_parameters(rows, N_HIDDEN), batch_size)
    peer.is_centred = True
    while (left := 1 - (time.process_time() - start) / seconds) > 0:
        batch = rows[generator.integers(len(rows), size=batch_size)]
        peer.update(peer.take(batch), rate * min(1, 2 * left))
    return RBM.from_parameters(*peer.parameters())


def _train_ours(rows: np.ndarray, seconds: float, rate, batch_size) -> RBM:
    """A whole ``fit``, of the most epochs that stay within the budget."""
    options = {"learning_rate": rate, "batch_size": batch_size, **_OURS}
    n_epochs = _EPOCHS.get(seconds, max(1, int(seconds / 2)))
    while True:
        start = time.process_time()
        model = RBM(N_HIDDEN, n_iter=n_epochs, **options).fit(rows)
        share = seconds / (time.process_time() - start)
        if share < 1 and n_epochs == 1 and len(rows) > _WARMING_ROWS:
            raise RuntimeError(f"One epoch takes over {seconds} s here. Raise BUDGETS.")
        if share >= 1 or n_epochs == 1:
            print(f"  {n_epochs} epochs in {seconds / share:.1f} s", file=sys.stderr)
            _EPOCHS[seconds] = max(1, int(0.95 * share * n_epochs))
            return model
        n_epochs = max(1, int(0.95 * share * n_epochs))


def _cell(train: Callable[..., RBM], settings, validation: np.ndarray, test: np.ndarray) -> str:
    """The test score by the larger estimate of log Z, and how far the two estimates lie apart."""
    trials = []
    for setting in settings:
        model = train(*setting)
        log_z = model.log_partition(**_ANNEALING)
        cautious = max(log_z.forward, log_z.reverse)
        score = -model.free_energy(validation).mean() - cautious
        print(f"  {setting}: validation {score:.1f}", file=sys.stderr, flush=True)
        trials.append((score, model, cautious, abs(log_z.forward - log_z.reverse)))
    _, model, cautious, gap = max(trials, key=lambda trial: trial[0])
    return f"{-model.free_energy(test).mean() - cautious:.1f} ({gap:.1f})"


def main() -> None:
    libraries = {"rbmkit": (_train_ours, OUR_SETTINGS)} | {
        name: (partial(_train_peer, kind), PEER_SETTINGS)
        for name, kind in peers.installed().items()
    }
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="the data folder; see docs/datasets.md")
    options.add_argument("--libraries", nargs="+", choices=libraries, default=list(libraries))
    arguments = options.parse_args()
    mnist = load_mnist(arguments.data)
    train, test = ((pixels > 127).astype(np.float32) for pixels in (mnist.train, mnist.test))
    train, validation = train[:50_000], train[50_000:]
    torch.set_num_threads(1)
    print(f"| Library | {' | '.join(f'{seconds} s' for seconds in BUDGETS)} |")
    print("|---" * (1 + len(BUDGETS)) + "|")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=RBMWarning):
        for name in arguments.libraries:
            fit, settings = libraries[name]
            fit(train[:_WARMING_ROWS], 0.5, *settings[0])  # Imports and compilation are not timed.
            cells = [_cell(partial(fit, train, s), settings, validation, test) for s in BUDGETS]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
