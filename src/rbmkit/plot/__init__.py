"""The report's figures, one function each.

Each returns a Matplotlib ``Figure`` that pyplot knows nothing of: call its ``savefig``.
"""

from rbmkit.plot.figures import (
    filters,
    learning_curves,
    likelihood,
    moments,
    neighbours,
    samples,
    sparsity,
    top_features,
)
from rbmkit.plot.pictures import images

__all__ = [
    "filters",
    "images",
    "learning_curves",
    "likelihood",
    "moments",
    "neighbours",
    "samples",
    "sparsity",
    "top_features",
]
