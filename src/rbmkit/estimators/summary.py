"""An estimator in words. A model file holds them, so that they can be read without torch."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from rbmkit.estimators.introspection import inner_models, is_fitted

# Estimators have summaries of their own, and the others say nothing of what was learned.
_UNLISTED = ("estimator", "layers", "callback", "verbose", "device")


def summarise(model: Any) -> dict[str, Any]:
    """``class``; ``settings`` by name; lines of ``details`` and ``warnings``; ``inner`` models."""
    arguments, details, warnings, inner = model.get_params(deep=False), ["Not fitted."], [], {}
    if is_fitted(model):
        details, inner = [], inner_models(model)
        if hasattr(model, "classes_"):
            details.append(f"Classes: {', '.join(map(str, model.classes_))}")
        if hasattr(type(model), "_fitted"):
            arguments = _resolved(model, arguments)
            details, warnings = list(_training(model)), list(model._fitted.faults)
    if not isinstance(arguments.get("random_state"), Integral):
        arguments["random_state"] = None
    return {
        "class": type(model).__name__,
        "settings": {
            name: _shown(value)
            for name, value in arguments.items()
            if value is not None and name not in _UNLISTED
        },
        "details": details,
        "warnings": warnings,
        "inner": [[name, summarise(part)] for name, part in inner.items()],
    }


def _resolved(rbm: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    chosen = dict(vars(rbm._fitted.learner.settings))
    if isinstance(arguments["n_components"], str):
        chosen["n_components"] = rbm.machine_.n_hidden
    if hasattr(rbm, "k_"):
        chosen["k"] = rbm.k_
    return {name: chosen.get(name, value) for name, value in arguments.items()}


def _training(rbm: Any) -> Iterator[str]:
    fitted = rbm._fitted
    yield f"Units: {fitted.encoding.width:,} visible, {fitted.machine.n_hidden:,} hidden"
    yield f"Columns: {fitted.encoding.n_columns:,}"
    yield from (f"  {line}" for line in fitted.encoding.describe())
    if fitted.learner.n_updates:
        yield (
            f"Training: {rbm.n_iter_:,} epochs, {fitted.learner.n_updates:,} updates, "
            f"{fitted.moments.n_rows:,.0f} rows"
        )
    for entry in fitted.progress.history[-1:]:
        for name in sorted(entry.keys() - {"epoch", "updates", "learning_rate"}):
            yield f"  {name}: {entry[name]:.4g}"
    yield from (f"Adjusted: {line}" for line in getattr(rbm, "adjustments_", ()))
    if fitted.log_partition is not None:
        yield f"log Z: {describe_log_partition(fitted.log_partition)}"


def describe_log_partition(log_z: Any) -> str:
    if log_z.method == "exact":
        return f"{log_z.value:.3f} (exact)"
    if log_z.method != "ais":
        return f"{log_z.value:.3f} +/- {log_z.stderr:.3f} ({log_z.method})"
    return (
        f"{log_z.value:.3f} +/- {log_z.stderr:.3f} (annealed: {log_z.forward:.3f} up, "
        f"{log_z.reverse:.3f} down)"
    )


def _shown(value: Any) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float | np.floating) else " ".join(str(value).split())
    )
