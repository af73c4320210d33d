"""The tilt τ of ``rbmkit.kernels.numba.cardinality.tilt``, by a fixed number of bisections."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Tilt(NamedTuple):
    """Float64 x - τ [rows, N], and for each row [rows, 1] τ and the limit it pushes towards."""

    logits: Tensor
    tau: Tensor
    end: Tensor

    def count_weights(self, counts: Tensor, min_count: int, k: int) -> Tensor:
        """exp(τ(c - end)) for an allowed count, and 0 for any other."""
        allowed = (counts >= min_count) & (counts <= k)
        return torch.where(allowed, self.tau * (counts - self.end), -math.inf).exp()


def solve_tilt(logits: Tensor, min_count: int, k: int) -> Tilt:
    x, n_units = logits.detach().double(), logits.shape[1]
    mean = x.sigmoid().sum(1, keepdim=True)
    too_many, too_few = mean > k + 0.5, mean < min_count - 0.5
    ranked = x.topk(k).values
    pivot = torch.where(too_few, ranked[:, max(min_count - 1, 0), None], ranked[:, -1:])
    end = torch.where(too_few, min_count, k)

    # The answer lies within log(4N) of the logit at the limit; σ ≤ √N / 2 sets the precision.
    step = math.log(4 * n_units)
    centred, offset = x - pivot, torch.zeros_like(pivot)
    for _ in range(math.ceil(math.log2(4 * step * math.sqrt(n_units)))):
        step /= 2
        excess = (centred - offset).sigmoid().sum(1, keepdim=True) - end
        offset = offset + step * excess.sign()
    tilted = (too_many & (offset > -pivot)) | (too_few & (offset < -pivot))
    pivot, offset = torch.where(tilted, pivot, 0.0), torch.where(tilted, offset, 0.0)
    return Tilt((logits.double() - pivot) - offset, pivot + offset, end)
