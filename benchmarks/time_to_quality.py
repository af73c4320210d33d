"""How soon we reach the test log-likelihood that tuned scikit-learn reaches in five minutes.

The data is thresholded MNIST and the models have 500 hidden units. Times count training alone, and
neither side's search. Validation rows choose both sides' settings and the length of our run.
"""

import time
from pathlib import Path

import numpy as np
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import Comparison, Timing
from experiments.likelihood import cautious_score
from rbmkit import RBM
from rbmkit.datasets import load_mnist

SECONDS = 300
_TUNING_SECONDS = 30
_FINALISTS = 2  # A short trial favours a high rate, so the runner-up gets a whole run too.
# Rate and batch size.
_SETTINGS = ((0.01, 20), (0.03, 20), (0.01, 100), (0.03, 100), (0.1, 100), (0.3, 100))
# The best of 13 trials of about 30 s, on the validation rows.
_OURS = {"learning_rate": 2e-3, "momentum": 0.0, "weight_decay": 0.0, "schedule": "cosine"}
_STEPS = 1500


def _score(model: RBM, rows: np.ndarray) -> float:
    score = cautious_score(model, rows, n_steps=_STEPS)
    print(score)  # A wide gap between the AIS directions counts against a model, so show it.
    return score["log_likelihood"]


def _peer(train: np.ndarray, rate: float, batch_size: int, seconds: float) -> RBM:
    """scikit-learn has no schedule, so we give it ours: a fall to zero over the second half."""
    model = BernoulliRBM(500, batch_size=batch_size, n_iter=1, learning_rate=rate, random_state=0)
    generator, start = np.random.RandomState(0), time.perf_counter()
    model.fit(train[:batch_size])
    while (left := 1 - (time.perf_counter() - start) / seconds) > 0:
        model.learning_rate = rate * min(1, 2 * left)
        model._fit(train[generator.randint(len(train), size=batch_size)], generator)
    return RBM.from_parameters(model.components_, model.intercept_visible_, model.intercept_hidden_)


def run(data: Path) -> list[Comparison]:
    mnist = load_mnist(data)
    train, test = ((own > 127).astype(np.float32) for own in (mnist.train, mnist.test))
    train, validation = train[:50_000], train[50_000:]
    scores = {own: _score(_peer(train, *own, _TUNING_SECONDS), validation) for own in _SETTINGS}
    best = sorted(scores, key=scores.__getitem__)[-_FINALISTS:]
    peers = {own: _peer(train, *own, SECONDS) for own in best}
    finals = {own: _score(peer, validation) for own, peer in peers.items()}
    chosen = max(finals, key=finals.__getitem__)
    to_beat, their_test = finals[chosen], _score(peers[chosen], test)
    print(f"scikit-learn: validation by setting {scores}, then {finals}; test {their_test}")
    RBM(500, n_iter=1).fit(train[:1000])  # Compilation is reported apart.
    for n_epochs in (5, 10, 20, 30, 40, 60, 100):
        start = time.perf_counter()
        model = RBM(500, n_iter=n_epochs, random_state=0, **_OURS).fit(train)
        seconds = time.perf_counter() - start
        reached = _score(model, validation)
        print(f"rbmkit: {n_epochs} epochs, {seconds:.1f} s, validation {reached}", flush=True)
        if reached >= to_beat:
            break
    our_test = _score(model, test)
    print(f"rbmkit: test {our_test}")
    ours = Timing(seconds if our_test >= their_test else float("inf"), seconds)
    return [
        Comparison("Time to its likelihood", "scikit-learn", ours, Timing(SECONDS, SECONDS), 0.1)
    ]
