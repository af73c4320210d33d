"""The one place that chooses a backend for an operation.

An operation is defined by its *twin* in plain torch, which serves any device, dtype, autograd and
tracing. A kernel takes its place when the first argument suits one and nothing in torch needs to
see inside the call.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _len_torch_dispatch_stack,
)
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def dispatch(
    twin: Callable[Arguments, Result],
    numba: Callable[Arguments, Result],
    *,
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
) -> Callable[Arguments, Result]:
    """The operation that ``twin`` defines. ``numba`` serves it on the CPU for these ``dtypes``."""

    @functools.wraps(twin)
    def operation(*arguments: Any, **options: Any) -> Result:
        # Written out in one function, because a tiny model's time is mostly calls.
        first = arguments[0]
        if (
            is_dynamo_compiling()
            or _len_torch_dispatch_stack()  # make_fx, and fake tensors.
            or _are_functorch_transforms_active()
            or (type(first) is not Tensor and type(first) is not Parameter)
            or (_any_requires_grad(*arguments, **options) and torch.is_grad_enabled())
        ):
            return twin(*arguments, **options)
        if first.is_cpu and first.dtype in dtypes:
            return numba(*arguments, **options)
        return twin(*arguments, **options)

    return operation


def is_native(tensor: Tensor) -> bool:
    """Whether the float32 CPU kernels can take this tensor; autograd cannot see into them."""
    return tensor.is_cpu and tensor.dtype is torch.float32 and not tensor.requires_grad


@functools.cache
def announce_compilation() -> None:
    """Explain the wait, once in a process. Unless logging is set up, it goes to standard error."""
    logging.getLogger("rbmkit.kernels").warning(
        "rbmkit is compiling kernels for this machine. Later runs load them from a cache."
    )
