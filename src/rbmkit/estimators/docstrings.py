"""Shared arguments are described once, and shown by ``help`` on every class that takes them."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def with_parameters_of(base: type) -> Callable[[Class], Class]:
    """Add the Parameters of ``base`` to a class docstring that ends with its own."""
    _, _, shared = (inspect.getdoc(base) or "").partition("Parameters\n----------\n")

    def decorate(cls: Class) -> Class:
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n{shared}"
        return cls

    return decorate
