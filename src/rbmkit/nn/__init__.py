"""Torch modules for your own networks."""

from rbmkit.nn.cardinality import CardinalityMarginals, KSubsetSample

__all__ = ["CardinalityMarginals", "KSubsetSample"]
