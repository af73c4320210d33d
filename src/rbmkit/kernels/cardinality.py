"""Exact inference in P(h) ∝ ψ(Σ h_j) exp(x·h), without validation.

Logits are [rows, N] and 0 ≤ min_count ≤ k. A row that has no distribution gives NaN or arbitrary
values. For gradients use ``rbmkit.cardinality``: here they would go through the slow torch twins.
"""

import torch
from torch import Tensor

from rbmkit.kernels.dispatch import dispatch
from rbmkit.kernels.numba import cardinality as numba_kernels
from rbmkit.kernels.torch import cardinality as twins

_DTYPES = (torch.float32, torch.float64)
_marginals = dispatch(twins.marginals, numba_kernels.marginals, dtypes=_DTYPES)
_log_partition = dispatch(twins.log_partition, numba_kernels.log_partition, dtypes=_DTYPES)
_covariance_product = dispatch(
    twins.covariance_product, numba_kernels.covariance_product, dtypes=_DTYPES
)
_sample = dispatch(twins.sample, numba_kernels.sample, dtypes=_DTYPES)
_chain_moments = dispatch(twins.chain_moments, numba_kernels.chain_moments, dtypes=_DTYPES)
_chain_covariance_product = dispatch(
    twins.chain_covariance_product, numba_kernels.chain_covariance_product, dtypes=_DTYPES
)
_chain_sample = dispatch(twins.chain_sample, numba_kernels.chain_sample, dtypes=_DTYPES)


def _limits(logits: Tensor, min_count: int, k: int) -> tuple[int, int]:
    """The limits cut to N, which keeps every kernel within its arrays."""
    k = min(k, logits.shape[1])
    return min(min_count, k), k


def _potential(logits: Tensor, log_potential: Tensor) -> Tensor:
    return log_potential[..., : logits.shape[1] + 1].expand(len(logits), -1)


def marginals(logits: Tensor, min_count: int, k: int) -> Tensor:
    """P(h_j = 1), [rows, N]."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return torch.zeros_like(logits)
    return _marginals(logits, min_count, k)


def log_partition(logits: Tensor, min_count: int, k: int) -> Tensor:
    """log Z, [rows]."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return logits.new_zeros(len(logits))
    return _log_partition(logits, min_count, k)


def covariance_product(logits: Tensor, min_count: int, k: int, vectors: Tensor) -> Tensor:
    """Cov(h) times each row's vector, [rows, N]: the derivative of the marginals along it."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return torch.zeros_like(logits)
    return _covariance_product(logits, min_count, k, vectors)


def sample(logits: Tensor, min_count: int, k: int, counters: Tensor) -> Tensor:
    """An exact draw of h, [rows, N]. A row's draw depends on its logits and int64 counter alone."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return torch.zeros_like(logits)
    return _sample(logits.detach(), min_count, k, counters)


def moments_with_potential(
    logits: Tensor, log_potential: Tensor, *, with_marginals: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """log Z [rows], the marginals [rows, N] and P(c) [rows, C], for log ψ of [C] or [rows, C].

    Counts above N are dropped. Without marginals, the second result has no columns.
    """
    potential = _potential(logits, log_potential)
    log_z, means, counts = _chain_moments(logits, potential, with_marginals)
    return log_z.to(logits.dtype), means.to(logits.dtype), counts.to(logits.dtype)


def covariance_product_with_potential(
    logits: Tensor, log_potential: Tensor, unit_vectors: Tensor, count_vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """The derivatives of the marginals and of P(c) along a change of the logits and of log ψ."""
    units, counts = _chain_covariance_product(
        logits, _potential(logits, log_potential), unit_vectors, count_vectors
    )
    return units.to(logits.dtype), counts.to(logits.dtype)


def sample_with_potential(logits: Tensor, log_potential: Tensor, counters: Tensor) -> Tensor:
    """An exact draw of h, [rows, N], for log ψ of [C] or [rows, C]."""
    return _chain_sample(logits.detach(), _potential(logits, log_potential.detach()), counters)
