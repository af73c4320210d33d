"""Inference under min_count ≤ c ≤ k: one program for each row, working in float32."""

import math
from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels.numba import cardinality as numba_kernels
from rbmkit.kernels.stand_ins import stands_in_for
from rbmkit.kernels.torch import cardinality as twins
from rbmkit.kernels.triton import examples
from rbmkit.kernels.triton.cardinality import moments, rejection
from rbmkit.kernels.triton.jit import block_size, launch, like

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# The most units that a program reads at once, and the most blocks of eight that it draws at once.
MAX_BLOCK, MAX_LANES = 4096, 2048


def _example() -> tuple[Tensor, int, int]:
    """Rows that are tilted up, left alone and tilted down."""
    return 2 * examples.matrix() + torch.tensor([[-6.0], [-2.5], [3.0]], dtype=torch.float32), 4, 9


def _by_rows(
    kernel: Any, logits: Tensor, *others: Any, limits: tuple[int, int], **constants: Any
) -> None:
    n_rows, n_units = logits.shape
    block = block_size(n_units, MAX_BLOCK)
    constants = {"BLOCK": block, "num_warps": max(1, block // 512)} | constants
    launch(kernel, (n_rows,), logits, *others, n_units, *limits, **constants)


@stands_in_for(twins.log_partition, _example, dtypes=_DTYPES)
def log_partition(logits: Tensor, min_count: int, k: int) -> Tensor:
    out = logits.new_empty(len(logits))
    _by_rows(moments.log_partition_kernel, logits, out, limits=(min_count, k))
    return out


@stands_in_for(twins.marginals, _example, dtypes=_DTYPES)
def marginals(logits: Tensor, min_count: int, k: int) -> Tensor:
    out = like(logits)
    _by_rows(moments.marginals_kernel, logits, out, limits=(min_count, k))
    return out


@stands_in_for(twins.covariance_product, lambda: (*_example(), examples.matrix(1)), dtypes=_DTYPES)
def covariance_product(logits: Tensor, min_count: int, k: int, vectors: Tensor) -> Tensor:
    out = like(logits)
    _by_rows(moments.covariance_kernel, logits, vectors, out, limits=(min_count, k))
    return out


def _sample_example() -> tuple[Tensor, int, int, Tensor]:
    logits, min_count, k = _example()
    return logits, min_count, k, examples.counters()


def _judge_draws(draws: Tensor, logits: Tensor, min_count: int, k: int, counters: Tensor) -> None:
    """The twin draws by another method. The CPU's kernel uses the same random numbers."""
    expected = numba_kernels.sample(logits.float(), min_count, k, counters)
    torch.testing.assert_close(draws.float(), expected)


@stands_in_for(twins.sample, _sample_example, dtypes=_DTYPES, judge=_judge_draws)
def sample(
    logits: Tensor, min_count: int, k: int, counters: Tensor, max_tries: int | None = None
) -> Tensor:
    out, limits = like(logits), (min_count, k)
    if max_tries is None:
        max_tries = 100 + 40 * math.isqrt(logits.shape[1])
    lanes = block_size(-(-logits.shape[1] // 8), MAX_LANES)
    # The accepted counts are worked out twice, and must round alike: hence no fused operations.
    options = {
        "LANES": lanes,
        "num_warps": max(1, lanes // 128, min(8, lanes // 32)),
        "enable_fp_fusion": False,
    }
    _by_rows(rejection.rejection_kernel, logits, counters, out, max_tries, limits=limits, **options)
    _by_rows(rejection.fallback_kernel, logits, counters, out, limits=limits)
    return out
