"""The kernels in plain torch, for other devices. They work in float64 and never read a value."""

from rbmkit.kernels.torch.cardinality.chain import (
    chain_covariance_product,
    chain_moments,
    chain_sample,
)
from rbmkit.kernels.torch.cardinality.limits import covariance_product, log_partition, marginals
from rbmkit.kernels.torch.cardinality.tree import sample

__all__ = [
    "chain_covariance_product",
    "chain_moments",
    "chain_sample",
    "covariance_product",
    "log_partition",
    "marginals",
    "sample",
]
