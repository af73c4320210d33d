"""The one place that chooses a backend for an operation.

An operation is defined by its *twin* in plain torch, which serves any device, dtype, autograd and
tracing. A kernel takes its place when the first argument suits one and nothing in torch needs to
see inside the call.
"""

import functools
import importlib
import importlib.util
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

from rbmkit.kernels import stand_ins

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def dispatch(
    twin: Callable[Arguments, Result],
    numba: Callable[Arguments, Result],
    *,
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
) -> Callable[Arguments, Result]:
    """The operation that ``twin`` defines. ``numba`` serves it on the CPU for these ``dtypes``.

    On a GPU it is served by the Triton kernel that ``stands_in_for`` the twin, if there is one.
    """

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
        if first.is_cuda and _has_triton():
            return stand_ins.choose(twin, first)(*arguments, **options)
        return twin(*arguments, **options)

    return operation


@functools.cache
def _has_triton() -> bool:
    """Whether the Triton kernels are registered. Not every CUDA build of torch brings Triton."""
    if importlib.util.find_spec("triton") is None:
        return False
    try:
        importlib.import_module("rbmkit.kernels.triton")
    except Exception as error:  # Another version of Triton may fail in any way.
        stand_ins.warn_of("The Triton kernels", error)
        return False
    return True
