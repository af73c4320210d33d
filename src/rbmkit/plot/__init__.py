"""The report's figures, one function each.

Each returns a Matplotlib ``Figure`` that pyplot knows nothing of: call its ``savefig``.
"""

from rbmkit.plot.figures import (
    contact_map,
    filters,
    learning_curves,
    likelihood,
    moments,
    neighbours,
    samples,
    sparsity,
    top_features,
    weight_logos,
)
from rbmkit.plot.pictures import images

__all__ = [
    "contact_map",
    "filters",
    "images",
    "learning_curves",
    "likelihood",
    "moments",
    "neighbours",
    "samples",
    "sparsity",
    "top_features",
    "weight_logos",
]
