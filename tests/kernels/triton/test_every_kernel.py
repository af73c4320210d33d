import pytest
import torch

pytest.importorskip("triton")

from rbmkit.kernels.stand_ins import STAND_INS
from rbmkit.kernels.triton import (
    bernoulli,
    cardinality,
    categorical,
    examples,
    gaussian,
    random,
    spike_slab,
)
from rbmkit.kernels.triton.examples import noise
from tests.kernels.triton.harness import built_for_an_h100

KERNELS = {s.kernel: s for s in STAND_INS.values()}
CASES = [(s, dtype) for s in STAND_INS.values() for dtype in s.dtypes]


def name(value):
    function = getattr(value, "kernel", value)
    return f"{function.__module__.split('.')[-1]}.{function.__name__}" if callable(function) else ""


def shaped_calls(n_rows, width):
    """Each element-wise kernel, with every option, on strided rows."""
    x, y = noise(width, n_rows).T, noise(n_rows, width, seed=1)
    a, b, weights = noise(width, seed=2), noise(width, seed=3), noise(n_rows, seed=4)
    counters, betas = examples.counters(n_rows), weights.sigmoid()[:, None]
    starts = torch.tensor([*range(0, width // 2, 3), width // 2, width]).unique()
    return [
        (random.uniform, counters, width),
        (random.normal, counters, width),
        (random.advance, examples.counters(1), None, 2 * width),
        (random.advance, examples.counters(1), counters, n_rows),
        (bernoulli.mean, 50 * x, a),
        (bernoulli.sample, x, a, counters),
        (bernoulli.log_partition, 50 * x, a),
        (bernoulli.weighted, x, weights),
        (categorical.sample, 3 * x, starts, torch.repeat_interleave(starts.diff()), counters),
        (gaussian.sample, x, a, b.exp(), counters),
        (gaussian.pull_in, y.clone(), 1.0, width**0.5),
        (gaussian.wall_step, x, y, width**0.5, counters),
        (gaussian.wall_step, x, y, width**0.5, counters, betas),
        (spike_slab.drive, x, None, a, b),
        (spike_slab.independent_mean, x, y[:1], a, b, a),
        (spike_slab.sample_slabs, x, (y > 0).float(), a, b, counters),
        (spike_slab.weighted_moments, x, y.sigmoid(), weights, a, b),
        (spike_slab.fix_gauge, y.clone(), noise(2 * width), noise(2 * width, seed=1)),
    ]


@pytest.mark.parametrize(("stand_in", "dtype"), CASES, ids=name)
def test_it_passes_its_own_check(device, stand_in, dtype):
    stand_in.check(device, dtype)


@pytest.mark.parametrize("shape", [(1, 1), (70, 5), (2, 1100)])
def test_it_equals_its_twin_at_any_size(device, shape):
    for (kernel, *given), (_, *reference) in zip(
        *(shaped_calls(*shape) for _ in "ab"), strict=True
    ):
        given = [x.to(device) if torch.is_tensor(x) else x for x in given]
        result, expected = kernel(*given), KERNELS[kernel].twin(*reference)
        for ours, theirs in zip([result, *given], [expected, *reference], strict=True):
            tolerance = 0 if kernel is random.advance else 1e-4
            torch.testing.assert_close(
                ours, theirs, atol=tolerance, rtol=tolerance, check_device=False, msg=name(kernel)
            )


@pytest.mark.parametrize(("stand_in", "dtype"), CASES, ids=name)
def test_it_compiles_for_an_h100(stand_in, dtype):
    with built_for_an_h100() as built:
        stand_in.kernel(*stand_in.arguments("cpu", dtype))
    assert built
    assert all(kernel.asm["cubin"] and "sm_90" in kernel.asm["ptx"] for kernel in built)


@pytest.mark.parametrize("shape", [(1, 1), (96, 784)])
def test_it_compiles_for_sizes_that_triton_treats_specially(shape):
    with built_for_an_h100() as built:
        for kernel, *arguments in (calls := shaped_calls(*shape)):
            kernel(*arguments)
    assert sum(bool(kernel.asm["cubin"]) for kernel in built) == len(calls)


def test_the_cardinality_kernels_compile_for_the_widest_rows():
    logits = torch.zeros(1, 2**17, dtype=torch.bfloat16)
    with built_for_an_h100() as built:
        cardinality.log_partition(logits, 0, 64)
        cardinality.marginals(logits, 0, 64)
        cardinality.covariance_product(logits, 0, 64, logits)
        cardinality.sample(logits, 0, 64, examples.counters(1))
    assert [kernel.metadata.shared < 2**15 for kernel in built] == [True] * 5
