"""Exact draws with no rejection: multiply the tilted units' counts up a tree, then split down it.

It takes log N steps whatever the values are, so the host never waits for the device.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rbmkit.kernels.torch.cardinality.chunks import in_row_chunks
from rbmkit.kernels.torch.cardinality.tilt import solve_tilt
from rbmkit.kernels.torch.random import uniform


def _merge_pairs(distributions: Tensor, k: int) -> Tensor:
    """[rows, nodes, counts] to the distributions of neighbours' sums, cut off above k."""
    size = 2 * distributions.shape[2] - 1
    padded = 1 << (size - 1).bit_length()
    spectra = torch.fft.rfft(distributions, padded)
    sums: Tensor = torch.fft.irfft(spectra[:, 0::2] * spectra[:, 1::2], padded)
    return sums[..., : min(size, k + 1)].clamp(min=0)


def pick(weights: Tensor, uniforms: Tensor) -> Tensor:
    """An index into the last axis, with probability proportional to its weight."""
    below = weights.cumsum(-1)
    return (below < uniforms[..., None] * below[..., -1:]).sum(-1)


@in_row_chunks(lambda *_: 32)
def sample(logits: Tensor, min_count: int, k: int, counters: Tensor) -> Tensor:
    n_rows, n_units = logits.shape
    n_leaves = 1 << (n_units - 1).bit_length()
    tilt = solve_tilt(logits, min_count, k)
    leaves = pad(tilt.logits, (0, n_leaves - n_units), value=-torch.inf)
    levels = [torch.stack([-leaves, leaves], 2).sigmoid()]
    while levels[-1].shape[1] > 1:
        levels.append(_merge_pairs(levels[-1], k))

    uniforms, values = (
        uniform(counters, n_leaves),
        torch.arange(k + 1, device=logits.device),
    )
    root = levels.pop() * tilt.count_weights(values, min_count, k)[:, None]
    counts = pick(root, uniforms[:, :1])
    for children in reversed(levels):
        n_parents, width = counts.shape[1], children.shape[2]
        rest = counts[..., None] - values[:width]
        right = children[:, 1::2].gather(2, rest.clamp(0, width - 1)) * (rest >= 0) * (rest < width)
        left = pick(children[:, 0::2] * right, uniforms[:, n_parents : 2 * n_parents])
        counts = torch.stack([left, counts - left], 2).reshape(n_rows, 2 * n_parents)
    return counts[:, :n_units].to(logits.dtype)
