"""The public cardinality functions beside ``torch.topk``, and their backward beside their forward.

Run alone with ``python -m benchmarks.cardinality``.
"""

from itertools import cycle, product
from pathlib import Path

import torch

from benchmarks.harness import Comparison, interleaved
from rbmkit.cardinality import marginals, sample

N_ROWS = 100
SIZES = [(500, 50), (4096, 400)]
# Standard deviations of the logits: as at the start of training, and as in a trained model.
SPREADS = {"flat": 0.1, "sharp": 10.0}
# A processor learns topk's branches on one small input, which it cannot do in training.
N_INPUTS = (1, 32)


def _compare(n_units: int, k: int, kind: str, n_inputs: int) -> list[Comparison]:
    generator = torch.Generator().manual_seed(0)
    *noise, gradient = torch.randn(n_inputs + 1, N_ROWS, n_units, generator=generator)
    logits = cycle([SPREADS[kind] * own for own in noise])
    last: list[torch.Tensor] = []

    def forward() -> None:
        leaf = next(logits).detach().requires_grad_()
        last[:] = marginals(leaf, k), leaf

    times = interleaved(
        {
            "topk": lambda: torch.topk(next(logits), k, sorted=False),
            "marginals": forward,
            "sample": lambda: sample(next(logits), k, generator=generator),
            "backward": lambda: torch.autograd.grad(*last, gradient, retain_graph=True),
        }
    )
    case = f"{N_ROWS} rows, N={n_units}, k={k}, {kind} logits, {n_inputs} in turn"
    topk = "torch.topk(sorted=False)"
    return [
        Comparison(f"Cardinality marginals; {case}", topk, times["marginals"], times["topk"], 3),
        Comparison(f"Cardinality sample; {case}", topk, times["sample"], times["topk"], 3),
        Comparison(
            f"Cardinality backward; {case}", "our forward", times["backward"], times["marginals"], 2
        ),
    ]


def run(data: Path) -> list[Comparison]:
    """The logits are synthetic, so ``data`` is not read."""
    cases = product(SIZES, N_INPUTS, SPREADS)
    return [row for size, n_inputs, kind in cases for row in _compare(*size, kind, n_inputs)]


if __name__ == "__main__":
    for row in run(Path()):
        print(f"{row.work}: {row.ours.median * 1e6:.0f} µs, {row.ratio:.2f} x {row.against}")
