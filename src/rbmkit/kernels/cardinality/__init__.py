"""Exact inference in P(h) ∝ ψ(Σ h_j) exp(x·h), without validation or autograd."""

from rbmkit.kernels.cardinality.dispatch import covariance_product as covariance_product
from rbmkit.kernels.cardinality.dispatch import (
    covariance_product_with_potential as covariance_product_with_potential,
)
from rbmkit.kernels.cardinality.dispatch import log_partition as log_partition
from rbmkit.kernels.cardinality.dispatch import marginals as marginals
from rbmkit.kernels.cardinality.dispatch import moments_with_potential as moments_with_potential
from rbmkit.kernels.cardinality.dispatch import sample as sample
from rbmkit.kernels.cardinality.dispatch import sample_with_potential as sample_with_potential
