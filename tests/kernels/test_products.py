import numpy as np
import pytest
import torch

from rbmkit.kernels.products import matmul
from rbmkit.kernels.sparse_product import sparse_product

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
}


def operands(shape, density):
    rng = np.random.default_rng(0)
    n_rows, depth, width = shape
    a = rng.normal(size=(n_rows, depth)) * (rng.random((n_rows, depth)) < density)
    return a.astype(np.float32), rng.normal(size=(depth, width)).astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 16, 64), (5, 17, 65), (70, 64, 128), (33, 203, 191)])
@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_sparse_product_equals_the_plain_one_in_every_layout(shape, density):
    a, b = operands(shape, density)
    for left in LAYOUTS.values():
        for right in LAYOUTS.values():
            product = sparse_product(left(a), right(b))
            np.testing.assert_allclose(product, a.astype(float) @ b, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 4, 5), (100, 300, 200), (2000, 200, 20), (4, 900, 900)])
@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_matmul_is_right_on_every_route(shape, density, layout):
    a, b = operands(shape, density)
    product = matmul(torch.from_numpy(layout(a)), torch.from_numpy(layout(b)), maybe_sparse=True)
    np.testing.assert_allclose(product, a.astype(float) @ b, atol=3e-4)


def test_matmul_keeps_autograd():
    a, b = map(torch.from_numpy, operands((100, 300, 200), 0.1))
    matmul(a, b.requires_grad_(), maybe_sparse=True).sum().backward()
    torch.testing.assert_close(b.grad[:, 0], a.sum(0))
