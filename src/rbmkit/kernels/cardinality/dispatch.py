"""Each operation on the backend that suits the logits' device.

Logits are [rows, N] in float32 or float64, and 0 ≤ min_count ≤ k. Nothing is validated and autograd
sees nothing. A row that has no distribution gives NaN or arbitrary values.
"""

import torch
from torch import Tensor

from rbmkit.kernels.cardinality import native, portable


def _has_host_memory(logits: Tensor) -> bool:
    # Fake tensors claim to be on the CPU, but have nothing for a kernel to read.
    return logits.is_cpu and (type(logits) is Tensor or type(logits) is torch.nn.Parameter)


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
    kernel = native.marginals if _has_host_memory(logits) else portable.marginals
    return kernel(logits, min_count, k)


def log_partition(logits: Tensor, min_count: int, k: int) -> Tensor:
    """log Z, [rows]."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return logits.new_zeros(len(logits))
    kernel = native.log_partition if _has_host_memory(logits) else portable.log_partition
    return kernel(logits, min_count, k)


def covariance_product(logits: Tensor, min_count: int, k: int, vectors: Tensor) -> Tensor:
    """Cov(h) times each row's vector, [rows, N]: the derivative of the marginals along it."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return torch.zeros_like(logits)
    kernel = native.covariance_product if _has_host_memory(logits) else portable.covariance_product
    return kernel(logits, min_count, k, vectors)


def sample(logits: Tensor, min_count: int, k: int, counters: Tensor) -> Tensor:
    """An exact draw of h, [rows, N]. A row's draw depends on its logits and int64 counter alone."""
    min_count, k = _limits(logits, min_count, k)
    if k == 0:
        return torch.zeros_like(logits)
    kernel = native.sample if _has_host_memory(logits) else portable.sample
    return kernel(logits, min_count, k, counters)


def moments_with_potential(
    logits: Tensor, log_potential: Tensor, *, with_marginals: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """log Z [rows], the marginals [rows, N] and P(c) [rows, C], for log ψ of [C] or [rows, C].

    Counts above N are dropped. Without marginals, the second result has no columns.
    """
    potential = _potential(logits, log_potential)
    kernel = native.chain_moments if _has_host_memory(logits) else portable.chain_moments
    log_z, means, counts = kernel(logits, potential, with_marginals)
    return log_z.to(logits.dtype), means.to(logits.dtype), counts.to(logits.dtype)


def covariance_product_with_potential(
    logits: Tensor, log_potential: Tensor, unit_vectors: Tensor, count_vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """The derivatives of the marginals and of P(c) along a change of the logits and of log ψ."""
    kernel = (
        native.chain_covariance_product
        if _has_host_memory(logits)
        else portable.chain_covariance_product
    )
    units, counts = kernel(logits, _potential(logits, log_potential), unit_vectors, count_vectors)
    return units.to(logits.dtype), counts.to(logits.dtype)


def sample_with_potential(logits: Tensor, log_potential: Tensor, counters: Tensor) -> Tensor:
    """An exact draw of h, [rows, N], for log ψ of [C] or [rows, C]."""
    kernel = native.chain_sample if _has_host_memory(logits) else portable.chain_sample
    return kernel(logits, _potential(logits, log_potential), counters)
