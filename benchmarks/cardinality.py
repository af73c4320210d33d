"""The public cardinality functions beside ``torch.topk``, and their backward beside their forward.

Run alone with ``python -m benchmarks.cardinality``.
"""

from pathlib import Path

import torch

from benchmarks.harness import Comparison, interleaved
from rbmkit.cardinality import marginals, sample

N_ROWS = 100
SIZES = [(500, 50), (4096, 400)]
# Standard deviations of the logits: as at the start of training, and as in a trained model.
SPREADS = {"flat": 0.1, "sharp": 10.0}


def _compare(n_units: int, k: int, kind: str) -> list[Comparison]:
    generator = torch.Generator().manual_seed(0)
    noise, gradient = torch.randn(2, N_ROWS, n_units, generator=generator)
    logits = SPREADS[kind] * noise
    leaf = logits.clone().requires_grad_()
    graph: list[torch.Tensor] = []

    def forward() -> None:
        graph[:] = [marginals(leaf, k)]

    times = interleaved(
        {
            "topk": lambda: torch.topk(logits, k, sorted=False),
            "marginals": forward,
            "sample": lambda: sample(logits, k, generator=generator),
            "backward": lambda: torch.autograd.grad(graph, leaf, gradient, retain_graph=True),
        }
    )
    case, topk = f"{N_ROWS} rows, N={n_units}, k={k}, {kind} logits", "torch.topk(sorted=False)"
    return [
        Comparison(f"Cardinality marginals; {case}", topk, times["marginals"], times["topk"], 3),
        Comparison(f"Cardinality sample; {case}", topk, times["sample"], times["topk"], 3),
        Comparison(
            f"Cardinality backward; {case}", "our forward", times["backward"], times["marginals"], 2
        ),
    ]


def run(data: Path) -> list[Comparison]:
    """The logits are synthetic, so ``data`` is not read."""
    return [row for size in SIZES for kind in SPREADS for row in _compare(*size, kind)]


if __name__ == "__main__":
    for row in run(Path()):
        print(f"{row.work}: {row.ours.median * 1e6:.0f} µs, {row.ratio:.2f} x {row.against}")
