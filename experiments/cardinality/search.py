"""The random search behind Table 1: what it draws, and how it picks."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import qmc
from sklearn.metrics import log_loss

from experiments.cardinality.models import BATCH_SIZE, epochs, make
from rbmkit import DeepBeliefClassifier

Draw = dict[str, float]

# Each is drawn log-uniformly.
RANGES = {
    "sparsity": (0.025, 0.1),
    "sparsity_weight": (1.0, 30.0),
    "pretraining_rate": (3e-3, 1e-2),
    "pretraining_decay": (3e-5, 5e-4),
    "tuning_rate": (5e-4, 5e-3),
    "output_rate": (0.01, 0.05),
    "tuning_decay": (0.003, 0.1),
    "input_dropout": (0.02, 0.2),
}


@dataclass(frozen=True)
class Budget:
    """What each of the three models gets on one data set. Updates are those of the final model."""

    n_trials: int = 3
    n_units: int = 500
    pretraining_updates: int = 1500
    tuning_updates: int = 1500
    trial_length: float = 1 / 3  # The share of those updates that a trial runs.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    device: str = "cpu"
    seed: int = 0

    def draws(self) -> list[Draw]:
        """A Latin hypercube, so that even a few trials span every range."""
        ranges = RANGES | self.ranges
        low, high = np.log(list(ranges.values())).T
        points = qmc.LatinHypercube(len(ranges), seed=0).random(self.n_trials)
        return [
            {name: float(f"{value:.2g}") for name, value in zip(ranges, values, strict=True)}
            for values in np.exp(low + points * (high - low))
        ]


def network(
    model: str, depth: int, budget: Budget, draw: Draw, n_rows: int, length: float = 1.0
) -> Any:
    """``depth`` equal layers of one model, to run for the share ``length`` of the budget."""
    pretraining = {
        "sparsity_weight": draw["sparsity_weight"],
        "learning_rate": draw["pretraining_rate"],
        "weight_decay": draw["pretraining_decay"],
        "n_iter": epochs(length * budget.pretraining_updates, n_rows),
        "visible": "bernoulli",
        "device": budget.device,
        "random_state": budget.seed,
    }
    layers = [
        (f"layer{i}", make(model, budget.n_units, draw["sparsity"], **pretraining))
        for i in range(depth)
    ]
    return DeepBeliefClassifier(
        layers,
        learning_rate=draw["tuning_rate"],
        output_learning_rate=draw["output_rate"],
        weight_decay=draw["tuning_decay"],
        input_dropout=draw["input_dropout"],
        n_iter=epochs(length * budget.tuning_updates, n_rows),
        batch_size=BATCH_SIZE,
        early_stopping=False,
        random_state=budget.seed,
    )


def scores(fitted: Any, rows: Any, labels: Any) -> dict[str, float]:
    """The error in %, and the cross-entropy in nats."""
    probabilities = fitted.predict_proba(rows)
    wrong = fitted.classes_[probabilities.argmax(1)] != labels
    loss = log_loss(labels, probabilities, labels=fitted.classes_)
    return {"error": round(100 * float(wrong.mean()), 3), "loss": round(float(loss), 4)}


def best(trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The trial of least validation error; among equals, that of least cross-entropy."""
    return min(trials, key=lambda trial: (trial["error"], trial["loss"]))
