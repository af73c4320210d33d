"""Models of 50 units on the NIPS papers, for Figure 2 and Table 2."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.cardinality.models import make
from experiments.cardinality.sweeps import TARGET, sweep
from rbmkit.datasets import load_nips

N_UNITS, N_EPOCHS = 50, 20
PENALTIES = (0.01, 0.1, 1.0, 10.0)


def load_papers(data: Path) -> tuple[Any, list[str]]:
    """Which words each paper holds, as 0/1 rows (papers, words), and the words."""
    documents = load_nips(data)
    return (documents.counts > 0).astype(np.float32).toarray(), documents.words


def _model(name: str, weight: float) -> Any:
    # Without strong decay, Adam gives its largest weights to words that a few papers hold.
    settings = {"n_iter": N_EPOCHS, "learning_rate": 1e-2, "weight_decay": 0.02}
    return make(name, N_UNITS, TARGET, sparsity_weight=weight, **settings)


def penalty_sweep(name: str, rows: Any) -> tuple[dict[float, dict[str, float]], float, Any]:
    """See ``sweep``. The plain RBM has no penalty, so it is fitted once."""
    weights = (0.0,) if name == "rbm" else PENALTIES
    return sweep(f"nips/{name}", partial(_model, name), rows, weights)
