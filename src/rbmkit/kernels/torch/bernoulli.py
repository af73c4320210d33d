"""Independent 0/1 units."""

import torch
from torch import Tensor

from rbmkit.kernels.torch.random import uniform


def mean(field: Tensor, bias: Tensor) -> Tensor:
    return torch.sigmoid(field + bias)


def sample(field: Tensor, bias: Tensor, counters: Tensor) -> Tensor:
    return (uniform(counters, field.shape[1]) < mean(field, bias)).to(field.dtype)


def softplus(field: Tensor, bias: Tensor) -> Tensor:
    return -torch.nn.functional.logsigmoid(-(field + bias))


def log_partition(field: Tensor, bias: Tensor) -> Tensor:
    """Σ_j softplus(logit_j) for each row."""
    return softplus(field, bias).sum(1)


def weighted(p: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of means times its weight, and the column sums of that."""
    product = p * weights[:, None]
    return product, product.sum(0)
