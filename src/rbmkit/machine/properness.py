"""Sufficient tests that every p(v | h) of a spike-and-slab machine is a proper Gaussian.

They work on the scaled weights S = Λ^-½ W A^-½, with A = diag(α). With Φ = 0, the precision of
v given h is positive definite exactly when the columns of S that h selects have a top squared
singular value below 1.
"""

import functools

import torch
from torch import Tensor

from rbmkit.kernels import products

matmul = functools.partial(products.matmul, is_exact=True)
_MARGIN = 0.99  # Keeps a bound strict after rounding.
_ROUNDINGS = 16


def _smaller_gram(scaled: Tensor) -> Tensor:
    tall = scaled if scaled.shape[0] >= scaled.shape[1] else scaled.T
    return matmul(tall.T, tall)


def _eigenvalues_are_below(gram: Tensor, bound: float) -> bool:
    slack = bound * torch.eye(len(gram), dtype=gram.dtype, device=gram.device) - gram
    return bool(torch.linalg.cholesky_ex(slack).info == 0)


def _gershgorin_sums(scaled: Tensor, k: int) -> Tensor:
    """G_ii plus the k - 1 largest other |G_ij| for G = S'S: a bound for any k active units."""
    overlaps = matmul(scaled.T, scaled).abs_()
    diagonal = overlaps.diagonal().clone()
    overlaps.diagonal().zero_()
    return diagonal + overlaps.topk(k - 1, sorted=False).values.sum(1)


def passes_bound(scaled: Tensor, bound: float, k: int) -> bool:
    """Whether any ``k`` columns are certain to have a top squared singular value below bound."""
    if k < scaled.shape[1] and (k == 0 or _gershgorin_sums(scaled, k).max() < bound):
        return True
    return _eigenvalues_are_below(_smaller_gram(scaled), bound)


def _clip_singular_values(scaled: Tensor, bound: float) -> Tensor:
    # A diverged matrix would make eigh raise; the trainer reports divergence itself.
    eigenvalues, vectors = torch.linalg.eigh(_smaller_gram(scaled).nan_to_num_(0, 0, 0))
    # Each eigenvalue is known only to the rounding of the largest, which an overshoot makes huge.
    at_most = eigenvalues + _ROUNDINGS * torch.finfo(scaled.dtype).eps * eigenvalues[-1]
    kept = matmul(vectors * (bound / at_most.clamp_min(bound)).sqrt(), vectors.T)
    is_tall = scaled.shape[0] >= scaled.shape[1]
    return matmul(scaled, kept) if is_tall else matmul(kept, scaled)


def shrink_to_bound(scaled: Tensor, bound: float, k: int) -> Tensor:
    """A nearby matrix that ``passes_bound``, by whichever of the two tests needs less change."""
    bound *= _MARGIN
    # Away from the CPU, asking would stall the device.
    if scaled.is_cpu and passes_bound(scaled, bound, k):
        return scaled
    clipped = _clip_singular_values(scaled, bound)
    if not 0 < k < scaled.shape[1]:
        return clipped
    shrunk = scaled * (bound / _gershgorin_sums(scaled, k).clamp_min(bound))
    return torch.where((shrunk - scaled).norm() < (clipped - scaled).norm(), shrunk, clipped)
