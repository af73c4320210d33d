"""The paper's three models, trained by CD-1."""

import math
from typing import Any

from rbmkit import RBM, CardinalityRBM

MODELS = {"rbm": "RBM", "sparse": "Sparse RBM", "cardinality": "Cardinality RBM"}
BATCH_SIZE = 100


def epochs(n_updates: float, n_rows: int) -> int:
    return max(1, round(n_updates / math.ceil(n_rows / BATCH_SIZE)))


def make(model: str, n_units: int, sparsity: float, **settings: Any) -> Any:
    """One of ``MODELS``. ``sparsity`` is the target ρ, or k / N; the plain RBM ignores it."""
    settings = {"algorithm": "cd", "batch_size": BATCH_SIZE, "random_state": 0} | settings
    if model == "cardinality":
        return CardinalityRBM(n_units, k=max(1, round(sparsity * n_units)), **settings)
    return RBM(n_units, sparsity=sparsity if model == "sparse" else None, **settings)
