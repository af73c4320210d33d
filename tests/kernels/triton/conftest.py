import contextlib

import pytest
import torch


@pytest.fixture
def device():
    """A GPU if there is one. Otherwise the CPU, with Triton's interpreter standing in."""
    from tests.kernels.triton.harness import interpreted

    has_gpu = torch.cuda.is_available()
    with contextlib.nullcontext() if has_gpu else interpreted():
        yield "cuda" if has_gpu else "cpu"
