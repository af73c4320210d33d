"""Small seeded inputs, on which each kernel checks itself. They leave torch's generator alone."""

import torch
from torch import Tensor

# Sizes that no tile divides.
ROWS, WIDTH = 3, 37


def noise(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, dtype=torch.float32, generator=torch.Generator().manual_seed(seed))


def matrix(seed: int = 0) -> Tensor:
    return noise(ROWS, WIDTH, seed=seed)


def vector(seed: int = 1) -> Tensor:
    return noise(WIDTH, seed=seed)


def counters(n_rows: int = ROWS) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-(2**63), 2**63 - 1, (n_rows,), generator=generator)
