"""Kernels for GPUs. ``dispatch`` imports this package when it first meets a CUDA tensor.

Each public function has the signature of its torch twin, and ``stands_in_for`` registers it.
"""

from rbmkit.kernels.triton import (
    ascent,
    bernoulli,
    cardinality,
    categorical,
    gaussian,
    random,
    spike_slab,
)

__all__ = ["ascent", "bernoulli", "cardinality", "categorical", "gaussian", "random", "spike_slab"]
