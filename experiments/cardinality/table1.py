"""Table 1: test error after pretraining and fine-tuning, on the eight Montreal sets.

The search sees the training and validation rows alone. Its best settings are then fitted on both,
once for each seed, and those networks read the test rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.cardinality import search
from experiments.cardinality.models import MODELS
from experiments.cardinality.search import Budget, Draw
from experiments.common import Results, parser
from rbmkit.datasets import Splits, load_montreal

BUDGETS = {
    "rectangles": Budget(),
    "mnist-basic": Budget(
        n_trials=4,
        pretraining_updates=2500,
        tuning_updates=2500,
        ranges={"input_dropout": (0.15, 0.4), "tuning_rate": (1e-3, 3e-3)},
    ),
    "mnist-rot": Budget(),
    "background-random": Budget(),
    "background-images": Budget(),
    "rotation-back-image": Budget(),
    "rectangles-images": Budget(),
    "convex": Budget(),
}


def _trial(splits: Splits, model: str, depth: int, budget: Budget, draw: Draw) -> dict[str, Any]:
    network = search.network(model, depth, budget, draw, len(splits.train), budget.trial_length)
    network.fit(splits.train, splits.train_labels)
    return search.scores(network, splits.validation, splits.validation_labels) | {"settings": draw}


def _test(splits: Splits, model: str, depth: int, budget: Budget, draw: Draw) -> dict[str, Any]:
    rows = np.concatenate([splits.train, splits.validation])
    labels = np.concatenate([splits.train_labels, splits.validation_labels])
    network = search.network(model, depth, budget, draw, len(rows)).fit(rows, labels)
    scores = search.scores(network, splits.test, splits.test_labels)
    return scores | {"regenerated": splits.regenerated, "settings": draw}


def run(data: Path, name: str, budget: Budget, seeds: Sequence[int]) -> None:
    splits = cache(partial(load_montreal, name, data))  # A finished set is never loaded.

    def once(results: str, key: str, stage: Any, *arguments: Any) -> dict[str, Any]:
        return Results(results).once(key, lambda: stage(splits(), *arguments))

    entries = [(model, model, 1) for model in MODELS]
    if name == "mnist-basic":
        entries.append(("cardinality-2", "cardinality", 2))
    for label, model, depth in entries:
        key = f"{name}/{label}"
        trials = [
            once("cardinality_search", f"{key}/{i}", _trial, model, depth, budget, draw)
            for i, draw in enumerate(budget.draws())
        ]
        chosen = search.best(trials)["settings"]
        for seed in seeds:
            seeded = replace(budget, seed=seed)
            once("cardinality_table1", f"{key}:seed={seed}", _test, model, depth, seeded, chosen)


def main() -> None:
    arguments = parser(__doc__, has_device=True)
    arguments.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--search-only", action="store_true", help="leave the test rows alone")
    given = arguments.parse_args()
    for name in given.sets:
        budget = replace(BUDGETS[name], device=given.device)
        run(given.data, name, budget, [] if given.search_only else given.seeds)
    for key, result in Results("cardinality_table1").all().items():
        print(f"{key:42}{result['error']:6.2f}%{'  (regenerated)' * result['regenerated']}")


if __name__ == "__main__":
    main()
