import os
import subprocess
import sys

STEP = """
import torch
from rbmkit.kernels import ascent

torch.manual_seed(0)
gradient, *slot = torch.rand(4, 131, 301)
offsets, of_biases, biases = ((torch.randn(131), torch.randn(301)) for _ in range(3))
rule, centring = ascent.Rule(0.1, 0.2, 0.9, 0.999), ascent.Centring(offsets, biases)
ascent.centred_step(ascent.Slot(*slot), (gradient, *of_biases), rule, centring)
print([bias.tolist() for bias in biases])
"""


def test_a_kernel_rounds_alike_when_just_compiled_and_when_loaded_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    compiled = subprocess.check_output([sys.executable, "-c", STEP], env=environment)
    assert list(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output([sys.executable, "-c", STEP], env=environment) == compiled
