"""A bound on working memory, whatever the batch size."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_ELEMENTS = 1 << 22


def in_row_chunks(elements_per_unit: Callable[..., int]) -> Callable[[Function], Function]:
    """Run a function of (logits, ...) on as many rows at a time as keep its arrays small."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def chunked(logits: Tensor, *others: Any) -> Any:
            size = max(1, MAX_ELEMENTS // max(1, logits.shape[1] * elements_per_unit(*others)))
            if len(logits) <= size:
                return function(logits, *others)
            parts = [
                function(*(x[i : i + size] if torch.is_tensor(x) else x for x in (logits, *others)))
                for i in range(0, len(logits), size)
            ]
            if isinstance(parts[0], Tensor):
                return torch.cat(parts)
            return tuple(torch.cat(column) for column in zip(*parts, strict=True))

        return cast(Function, chunked)

    return decorate
