"""The kernels for any batch shape, as one operator that ``torch.compile`` leaves whole."""

import math

import torch
from torch import Tensor

from rbmkit.cardinality.checks import check_values
from rbmkit.kernels import cardinality as kernels


def _rows(tensor: Tensor) -> Tensor:
    if tensor.ndim == 2:
        return tensor
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _under_limits(name: str, x: Tensor, extras: list[Tensor], low: int, k: int) -> list[Tensor]:
    if name == "log_partition":
        return [kernels.log_partition(x, low, k)]
    if name == "marginals":
        return [kernels.marginals(x, low, k)]
    if name == "covariance":
        return [kernels.covariance_product(x, low, k, extras[0])]
    return [kernels.sample(x, low, k, extras[0][:, 0])]


def _under_potential(name: str, x: Tensor, potential: Tensor, extras: list[Tensor]) -> list[Tensor]:
    if name == "covariance":
        return list(kernels.covariance_product_with_potential(x, potential, *extras))
    if name == "sample":
        return [kernels.sample_with_potential(x, potential, extras[0][:, 0])]
    log_z, *means = kernels.moments_with_potential(x, potential, with_marginals=name == "marginals")
    return [log_z] if name == "log_partition" else means


def _evaluate(
    name: str,
    logits: Tensor,
    log_potential: Tensor | None,
    extras: list[Tensor],
    min_count: int,
    k: int,
    validate: bool,
) -> list[Tensor]:
    if validate and not logits.is_meta:
        check_values(logits, log_potential, min_count)
    rows, extras = _rows(logits), [_rows(extra) for extra in extras]
    if log_potential is None:
        results = _under_limits(name, rows, extras, min_count, k)
    else:
        results = _under_potential(name, rows, _rows(log_potential), extras)
    if logits.ndim == 2:
        return results
    # Detached, because autograd forbids in-place changes to a view made inside a Function.
    return [result.reshape(logits.shape[:-1] + result.shape[1:]).detach() for result in results]


_operator = torch.library.custom_op("rbmkit::cardinality", _evaluate, mutates_args=())


@_operator.register_fake
def _shapes(name: str, logits: Tensor, log_potential: Tensor | None, *_: object) -> list[Tensor]:
    if name == "log_partition":
        return [logits.new_empty(logits.shape[:-1])]
    units = logits.new_empty((*logits.shape[:-1], 0) if name == "counts" else logits.shape)
    if log_potential is None or name == "sample":
        return [units]
    return [units, logits.new_empty(log_potential.shape)]


def evaluate(
    name: str,
    logits: Tensor,
    log_potential: Tensor | None,
    extras: list[Tensor],
    min_count: int,
    k: int,
    validate: bool,
) -> list[Tensor]:
    """Run one kernel. All tensors share a batch shape, and a potential replaces the limits.

    ==================  ===========================  ===========================================
    ``name``            ``extras``                   results
    ==================  ===========================  ===========================================
    ``log_partition``                                log Z
    ``marginals``                                    E[h], and P(c) under a potential
    ``counts``                                       an empty tensor and P(c); needs a potential
    ``covariance``      a vector for each mean       the derivative of each mean
    ``sample``          int64 counters, [..., 1]     h
    ==================  ===========================  ===========================================
    """
    run = _operator if torch.compiler.is_compiling() else _evaluate
    results: list[Tensor] = run(name, logits, log_potential, extras, min_count, k, validate)
    return results
