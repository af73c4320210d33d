"""Matrix products, each sent to the fastest routine for its operands."""

import torch
from torch import Tensor

from rbmkit.kernels import sparse_product as sparse
from rbmkit.kernels.jit import is_native

# Multiply-adds below which any set-up costs more than it saves.
_MIN_WORK = 2_000_000
# Packing B is one pass over it, which too few rows of A cannot repay.
_MIN_SPARSE_ROWS = 16
_MAX_SPARSE_DENSITY = 0.3

# oneDNN uses the widest vectors on every x86 processor; torch's default BLAS does on Intel's only.
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def matmul(a: Tensor, b: Tensor, *, maybe_sparse: bool = False) -> Tensor:
    """``a @ b`` for matrices. ``maybe_sparse`` says that ``a`` may be mostly zeros."""
    n_rows, depth = a.shape
    if n_rows * depth * b.shape[1] < _MIN_WORK or not (is_native(a) and is_native(b)):
        return a @ b
    if maybe_sparse and n_rows >= _MIN_SPARSE_ROWS:
        left, right = a.numpy(), b.numpy()
        if sparse.fits(left, right) and (
            sparse.sampled_density(sparse.row_major(left)[0]) <= _MAX_SPARSE_DENSITY
        ):
            return torch.from_numpy(sparse.sparse_product(left, right))
    if _HAS_ONEDNN:
        # oneDNN falls back to a very slow loop for a strided operand.
        weight = b.T if b.is_contiguous() else b.T.contiguous()
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            a, weight, None, "none", [], ""
        )
        return product
    return a @ b
