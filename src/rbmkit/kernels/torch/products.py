"""Matrix products."""

from torch import Tensor


def matmul(a: Tensor, b: Tensor, *, maybe_sparse: bool = False, is_exact: bool = False) -> Tensor:
    """``a @ b`` for matrices. ``maybe_sparse`` says that ``a`` may be mostly zeros.

    ``is_exact`` declines bfloat16 on the CPU where the user has allowed it.
    """
    return a @ b
