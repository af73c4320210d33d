"""The frequency method of ``rbmkit.kernels.numba.cardinality.limits``, in complex arithmetic."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rbmkit.kernels.torch.cardinality.chunks import in_row_chunks
from rbmkit.kernels.torch.cardinality.tilt import Tilt, solve_tilt

# The most that any variance needs for float64 accuracy, with θ = 0.
_N_FREQUENCIES = 57
_chunked = in_row_chunks(lambda *_: _N_FREQUENCIES)


class _Mixture(NamedTuple):
    """Independent units with complex ``means`` [rows, F, N], mixed by ``shares`` [rows, F, 1]."""

    tilt: Tilt
    means: Tensor
    shares: Tensor
    partition: Tensor

    def average(self, values: Tensor) -> Tensor:
        return (self.shares * values).real.sum(1)


def _mixture(logits: Tensor, min_count: int, k: int) -> _Mixture:
    tilt = solve_tilt(logits, min_count, k)
    p, q = tilt.logits.sigmoid(), (-tilt.logits).sigmoid()
    reach = (9 * (p * q).detach().sum(1, keepdim=True).sqrt() + 17).floor()
    m = torch.arange(_N_FREQUENCIES, device=logits.device)
    period = 2 * reach + 1
    theta = (2 * math.pi / period * m)[..., None]

    widest = int(4.5 * math.sqrt(logits.shape[1]) + 17)
    from_centre = torch.arange(-widest, widest + 1, device=logits.device)
    counts = p.detach().sum(1, keepdim=True).round() + from_centre
    weights = tilt.count_weights(counts, min_count, k) * (from_centre.abs() <= reach)
    transform = (weights[:, None] * (-1j * theta * counts[:, None]).exp()).sum(2)

    on = p[:, None] * (1j * theta).exp()
    factors = q[:, None] + on
    with_conjugates = torch.where(m == 0, 1, 2) * (m <= reach)
    shares = with_conjugates * transform * factors.prod(2) / period
    partition = shares.real.sum(1)
    return _Mixture(tilt, on / factors, (shares / partition[:, None])[..., None], partition)


@_chunked
def log_partition(logits: Tensor, min_count: int, k: int) -> Tensor:
    tilt, _, _, partition = _mixture(logits, min_count, k)
    # Σ softplus(x - τ) + τ·end, arranged so that a huge τ cancels exactly.
    likely = tilt.logits > 0
    units = torch.where(likely, logits, 0.0) + (-tilt.logits.abs()).exp().log1p()
    scale = units.sum(1) + tilt.tau[:, 0] * (tilt.end[:, 0] - likely.sum(1))
    return (scale + partition.log()).to(logits.dtype)


@_chunked
def marginals(logits: Tensor, min_count: int, k: int) -> Tensor:
    mixture = _mixture(logits, min_count, k)
    return mixture.average(mixture.means).clamp(0, 1).to(logits.dtype)


@_chunked
def covariance_product(logits: Tensor, min_count: int, k: int, vectors: Tensor) -> Tensor:
    mixture, g = _mixture(logits, min_count, k), vectors[:, None]
    means, marginal = mixture.means, mixture.average(mixture.means)
    deviation = ((means - marginal[:, None]) * g).sum(2, keepdim=True)
    return mixture.average(means * (deviation + (1 - means) * g)).to(logits.dtype)
