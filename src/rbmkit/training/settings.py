"""The settings of a training run, with every "auto" resolved."""

import math
from dataclasses import dataclass

ALGORITHMS = ("pcd", "cd", "pt")
OPTIMIZERS = ("adam", "sgd")
SCHEDULES = ("linear", "cosine", "constant")
_WIDE_LAYER = 200


@dataclass(frozen=True)
class Settings:
    """Each field up to ``seed`` is the estimator argument of the same name."""

    learning_rate: float
    batch_size: int
    n_iter: int
    algorithm: str = "pcd"
    gibbs_steps: int = 1
    n_chains: int = 100
    n_temperatures: int = 10
    optimizer: str = "adam"
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "linear"
    center: bool = True
    sparsity: float | None = None
    sparsity_weight: float = 1.0
    early_stopping: bool = False
    patience: int = 5
    seed: int = 0
    phi_pace: float = 1.0  # Slows Φ in a long run.
    n_restarts: int = 0  # How often a run whose chains freeze may start again at a lower rate.

    def initial_activity(self, n_hidden: int) -> float:
        """The hidden means to start from. A wide layer that starts sparse learns faster."""
        is_wide = n_hidden >= _WIDE_LAYER and self.algorithm != "cd"
        return self.sparsity or (0.1 if is_wide else 0.5)


def rate_factor(schedule: str, progress: float) -> float:
    """The share of the learning rate in use once ``progress`` of the updates are done.

    "linear" holds the rate for the first half, then lowers it to zero.
    """
    if schedule == "linear":
        return min(1.0, 2 * (1 - progress))
    return 0.5 * (1 + math.cos(math.pi * progress)) if schedule == "cosine" else 1.0
