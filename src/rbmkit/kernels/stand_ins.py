"""GPU kernels that stand in for their twins, once they have matched them on the device in use."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
_TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 2e-2}


@dataclass(frozen=True)
class StandIn:
    """A kernel for a first argument of these ``dtypes``, and small CPU arguments to check it on.

    ``judge(result, *arguments)`` raises for a wrong result. It replaces the comparison with the
    twin where the two are right in different ways.
    """

    twin: Callable[..., Any]
    kernel: Callable[..., Any]
    example: Callable[[], tuple[Any, ...]]
    dtypes: tuple[torch.dtype, ...]
    judge: Callable[..., None] | None

    def arguments(self, device: torch.device | str, dtype: torch.dtype) -> list[Any]:
        first, *others = self.example()
        moved = tree_map_only(Tensor, lambda tensor: tensor.to(device), others)
        return [first.to(device, dtype), *moved]

    def check(self, device: torch.device | str, dtype: torch.dtype) -> None:
        """Raise unless the results, and arguments changed in place, are those of the twin."""
        given, reference = self.arguments(device, dtype), self.arguments("cpu", dtype)
        result = self.kernel(*given)
        if self.judge:
            self.judge(result.cpu(), *reference)
            return
        expected, tolerance = self.twin(*reference), _TOLERANCE.get(dtype, 1e-4)
        torch.testing.assert_close(
            (result, given),
            (expected, reference),
            atol=tolerance if dtype.is_floating_point else 1e-5,
            rtol=tolerance if dtype.is_floating_point else 0,
            check_device=False,
        )


STAND_INS: dict[Callable[..., Any], StandIn] = {}
_chosen: dict[tuple[Any, ...], Callable[..., Any]] = {}


def stands_in_for(
    twin: Callable[..., Any],
    example: Callable[[], tuple[Any, ...]],
    *,
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
    judge: Callable[..., None] | None = None,
) -> Callable[[Function], Function]:
    def register(kernel: Function) -> Function:
        STAND_INS[twin] = StandIn(twin, kernel, example, dtypes, judge)
        return kernel

    return register


def choose(twin: Callable[..., Result], first: Tensor) -> Callable[..., Result]:
    """The kernel if it has passed its check on the first argument's device, or else the twin."""
    stand_in, key = STAND_INS.get(twin), (twin, first.device, first.dtype)
    if stand_in is None or first.dtype not in stand_in.dtypes:
        return twin
    if key not in _chosen:
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            return twin  # The check reads values, which a capture forbids.
        try:
            with torch.device("cpu"):
                stand_in.check(first.device, first.dtype)
            _chosen[key] = stand_in.kernel
        except Exception as error:  # A mismatch, or any failure of the compiler or the driver.
            _chosen[key] = twin
            name = f"{twin.__module__.removeprefix('rbmkit.kernels.torch.')}.{twin.__name__}"
            warn_of(f"The GPU kernel {name} on {first.device}", error)
    return _chosen[key]


def warn_of(subject: str, error: Exception) -> None:
    warnings.warn(
        f"{subject} failed on first use, so plain torch takes over, which is slower. "
        f"{type(error).__name__}: {error}",
        RuntimeWarning,
        stacklevel=2,
    )
