"""How sparse a model's hidden units are, and the sweep of the penalty that both figures use."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.common import WORK, Results
from rbmkit import load
from rbmkit.exceptions import TrainingWarning

TARGET = 0.1
# A mean activity this near the target, as a share of it, counts as reaching it.
TOLERANCE = 0.1


def sparsity_measures(activity: Any) -> dict[str, float]:
    """Percentages, from E[h | v] of shape (rows, units).

    A unit or an example is dead if its mean activity is under a tenth of the target.
    """
    lifetime, population = activity.mean(0), activity.mean(1)
    shares = {
        "activity": activity.mean(),
        "least_population": population.min(),
        "most_population": population.max(),
        "dead_units": np.mean(lifetime < TARGET / 10),
        "dead_examples": np.mean(population < TARGET / 10),
    }
    return {name: round(100 * float(share), 2) for name, share in shares.items()}


def fitted(key: str, model: Any, rows: Any) -> Any:
    """``model`` fitted on ``rows``, or an earlier fit with the same arguments."""
    path = WORK / "cardinality" / f"{key.replace('/', '-')}.safetensors"
    if path.exists() and (saved := load(path)).get_params() == model.get_params():
        return saved
    with warnings.catch_warnings():  # Dead units and examples are what is being measured.
        warnings.simplefilter("ignore", TrainingWarning)
        model.fit(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    return model


def choose(runs: dict[float, dict[str, float]]) -> float:
    """The weakest penalty that reaches the target with nothing dead, or else the nearest to it."""

    def shortfall(weight: float) -> tuple[float, float, float]:
        run = runs[weight]
        miss = max(0, abs(run["activity"] / (100 * TARGET) - 1) - TOLERANCE)
        return miss, run["dead_units"] + run["dead_examples"], weight

    return min(runs, key=shortfall)


def sweep(
    name: str, build: Callable[[float], Any], rows: Any, weights: tuple[float, ...]
) -> tuple[dict[float, dict[str, float]], float, Any]:
    """The measures at each weight λ of the penalty, the chosen λ, and its model."""

    def model_at(weight: float) -> Any:
        return fitted(f"{name}/{weight:g}", build(weight), rows)

    def measured(weight: float) -> dict[str, float]:
        return Results("cardinality_sparsity").once(
            f"{name}/{weight:g}", lambda: sparsity_measures(model_at(weight).transform(rows))
        )

    runs = {weight: measured(weight) for weight in weights}
    chosen = choose(runs)
    print(f"{name}: λ = {chosen:g}, {runs[chosen]}")
    return runs, chosen, model_at(chosen)
