"""rbmkit info"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rbmkit.cli.console import in_flags, printable
from rbmkit.cli.flags import ModelPath
from rbmkit.cli.score import describe_log_partition


def info(model: ModelPath) -> None:
    """Describe a model file: its class, settings, columns, training and warnings."""
    from rbmkit import load

    print(printable("\n".join(_described(load(model)))))


def _described(model: Any, title: str = "") -> Iterator[str]:
    yield f"{title}{type(model).__name__}"
    yield from (f"  {line}" for line in _details(model))


def _details(model: Any) -> Iterator[str]:
    from rbmkit.cli.files import inner_models, is_fitted

    arguments = model.get_params(deep=False)
    arguments.pop("verbose", None)
    state = model._fitted if is_fitted(model) and hasattr(type(model), "_fitted") else None
    if state is not None:
        resolved = asdict(state.learner.settings) | {"k": getattr(model, "k_", arguments.get("k"))}
        arguments = {name: resolved.get(name, value) for name, value in arguments.items()}
    yield "Settings:"
    for name, value in arguments.items():
        if value is not None and name not in ("estimator", "layers"):
            yield f"  {name}: {_shown(value)}"
    if not is_fitted(model):
        yield "Not fitted."
        return
    if hasattr(model, "classes_"):
        yield f"Classes: {', '.join(map(str, model.classes_))}"
    if state is not None:
        yield from _training(model, state)
    for name, inner in inner_models(model).items():
        yield from _described(inner, f"{name}: ")


def _training(model: Any, state: Any) -> Iterator[str]:
    encoding = state.encoding
    yield f"Units: {encoding.width:,} visible, {state.machine.n_hidden:,} hidden"
    yield f"Columns: {encoding.n_columns:,}"
    yield from (f"  {line}" for line in encoding.describe())
    if state.learner.n_updates:
        yield (
            f"Training: {model.n_iter_:,} epochs, {state.learner.n_updates:,} updates, "
            f"{state.moments.n_rows:,.0f} rows"
        )
    for entry in model.history_[-1:]:
        for name in sorted(entry.keys() - {"epoch", "updates", "learning_rate"}):
            yield f"  {name}: {_shown(entry[name])}"
    if state.log_partition is not None:
        yield f"log Z: {describe_log_partition(state.log_partition)}"
    yield from (f"Warning: {in_flags(fault)}" for fault in state.faults)


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
