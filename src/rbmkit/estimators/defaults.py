"""From an estimator's training arguments to ``Settings``, with "auto" sized to the problem."""

import math
from typing import Any

from rbmkit.estimators.arguments import choice, flag, is_auto, number, whole
from rbmkit.machine.machine import Machine
from rbmkit.machine.unrolled import has_slabs
from rbmkit.training.settings import ALGORITHMS, OPTIMIZERS, SCHEDULES, Settings

_WANTED_UPDATES = 10_000
_MOST_EPOCHS = 500
_SMALL_MODEL = 20_000  # Weights below which a sweep costs next to nothing.
_RESTARTS = 3


def _automatic(arguments: dict[str, Any], machine: Machine, n_rows: float) -> dict[str, Any]:
    is_small = machine.work_per_row <= _SMALL_MODEL
    if has_slabs(machine):
        rate, decay = 1e-3, 0.0
    else:
        # Each hidden logit sums over the visible units, and each visible one over the hidden.
        rate = min(1e-2, 2 / math.sqrt(machine.work_per_row))
        decay = min(max(2 / n_rows, 1e-4), 1e-2)  # A Gaussian prior fades as rows are added.
    n_batches = math.ceil(n_rows / whole("batch_size", arguments["batch_size"]))
    return {
        "learning_rate": rate * (3 if arguments["optimizer"] == "sgd" else 1),
        "weight_decay": decay,
        "n_iter": min(math.ceil(_WANTED_UPDATES / n_batches), _MOST_EPOCHS),
        "gibbs_steps": 5 if is_small and arguments["algorithm"] == "pcd" and n_rows > 200 else 1,
    }


def resolve(arguments: dict[str, Any], machine: Machine, n_rows: float, seed: int) -> Settings:
    automatic = _automatic(arguments, machine, n_rows)
    given = arguments | {
        name: value for name, value in automatic.items() if is_auto(arguments[name])
    }
    sparsity, n_iter = given["sparsity"], whole("n_iter", given["n_iter"], 0)
    n_updates = n_iter * math.ceil(n_rows / given["batch_size"])
    return Settings(
        learning_rate=number("learning_rate", given["learning_rate"]),
        batch_size=whole("batch_size", given["batch_size"]),
        n_iter=n_iter,
        algorithm=choice("algorithm", given["algorithm"], ALGORITHMS),
        gibbs_steps=whole("gibbs_steps", given["gibbs_steps"]),
        n_chains=whole("n_chains", given["n_chains"]),
        n_temperatures=whole("n_temperatures", given["n_temperatures"], 2),
        optimizer=choice("optimizer", given["optimizer"], OPTIMIZERS),
        momentum=number("momentum", given["momentum"], below=1, allow_zero=True),
        weight_decay=number("weight_decay", given["weight_decay"], allow_zero=True),
        schedule=choice("schedule", given["schedule"], SCHEDULES),
        center=flag("center", given.get("center", False)),
        sparsity=None if sparsity is None else number("sparsity", sparsity, below=1),
        sparsity_weight=number("sparsity_weight", given["sparsity_weight"], allow_zero=True),
        early_stopping=flag("early_stopping", given["early_stopping"]),
        patience=whole("patience", given["patience"]),
        seed=seed,
        # Left to travel further, Φ takes over from Λ and the slabs, and the features get worse.
        phi_pace=min(1.0, _WANTED_UPDATES / max(1, n_updates)),
        n_restarts=_RESTARTS * is_auto(arguments["learning_rate"]),
    )
