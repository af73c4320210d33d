"""What identifies a training run, so that a checkpoint or another rank can be matched to it."""

import os
import zlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rbmkit.data import cells
from rbmkit.data.encoding import Encoding
from rbmkit.data.rows import Rows
from rbmkit.data.whitened import encoding_from
from rbmkit.estimators.arguments import is_auto
from rbmkit.estimators.fitted import Fitted
from rbmkit.estimators.persistence import load
from rbmkit.training.monitor import spread_indices
from rbmkit.training.process_group import ProcessGroup
from rbmkit.training.settings import Settings

Signature = dict[str, Any]

_LEAST_SKETCHED_ROWS, _SKETCHED_CELLS = 32, 2**20
_APPROXIMATE = ("data", "validation data", "radius")  # Sums round differently on other machines.


class Checkpoint(NamedTuple):
    """A saved run: where it was, its detached state, and the kinds that its columns were given."""

    path: str
    state: dict[str, Any]
    visible: Any


def _sketch(values: Any, n_before: int = 0) -> float:
    """One number that changes with the values and with their order. Those of parts add up."""
    flat = torch.as_tensor(values).cpu().double().flatten().nan_to_num(-1.0)
    return float(flat @ torch.arange(len(flat), dtype=flat.dtype).add_(n_before + 1).cos_())


def _sketch_rows(rows: Rows) -> list[float]:
    weights = 0.0 if rows.weights is None else rows.weights - 1
    n_rows = max(_LEAST_SKETCHED_ROWS, _SKETCHED_CELLS // rows.width)
    chosen = spread_indices(len(rows), n_rows)
    spans = cells.spans(len(chosen), rows.width)
    parts = (_sketch(rows.take(chosen[span]), span.start * rows.width) for span in spans)
    return [sum(parts), _sketch(weights)]


def signature(fitted: Fitted, rows: Rows, validation: Rows | None) -> Signature:
    """The settings of a run that is about to start, and a sketch of its data."""
    machine, encoding = fitted.machine, fitted.encoding
    columns = fitted.moments.mean, encoding.shift / encoding.scale, np.log(abs(encoding.scale))
    return {
        "model": machine.blueprint,
        "dtype": str(machine.dtype),
        "columns": zlib.crc32(ascii(encoding.unit_names).encode()),
        "number of rows": [len(rows), 0 if validation is None else len(validation)],
        "data": [*_sketch_rows(rows), *map(_sketch, columns)],
        "validation data": [0.0, 0.0] if validation is None else _sketch_rows(validation),
        "radius": machine.radius or 0.0,
        **asdict(fitted.learner.settings),
    }


def _differences(ours: Signature, theirs: Signature) -> str:
    def agree(name: str) -> bool:
        if name in _APPROXIMATE:
            return bool(np.allclose(ours[name], theirs[name], rtol=1e-6, atol=1e-4))
        return bool(ours[name] == theirs.get(name))

    return ", ".join(name for name in ours if not agree(name))


def read_checkpoint(path: str | os.PathLike[str] | None, owner: type) -> Checkpoint | None:
    """The run that an ``owner`` left at ``path``, if there is such a file."""
    if path is None or not Path(path).exists():
        return None
    model = load(path)
    fitted: Fitted | None = vars(model).get("_state") if type(model) is owner else None
    if fitted is None or fitted.signature is None:
        raise ValueError(
            f"Cannot resume from {path}: it holds a {type(model).__name__} that is not a run of "
            f"{owner.__name__}.fit. Give another file, or start again without resume."
        )
    return Checkpoint(str(path), fitted.detached(), getattr(model, "visible", None))


def resumed_encoding(fresh: Encoding, given: dict[str, Any], checkpoint: Checkpoint) -> Encoding:
    """The run's own encoding if the columns are the same, since a later release may type anew."""
    saved = encoding_from(checkpoint.state["encoding"])
    is_alike = (saved.names, saved.n_columns) == (fresh.names, fresh.n_columns)
    return saved if is_alike and given.get("visible") == checkpoint.visible else fresh


def check_resumable(ours: Signature, given: dict[str, Any], checkpoint: Checkpoint) -> None:
    """Settings that the user left to "auto" stay as the saved run chose them."""
    defaults = {field.name: field.default for field in fields(Settings)}
    chosen = {name for name in defaults if name != "seed" and is_auto(given.get(name, "auto"))}
    asked = {name: value for name, value in ours.items() if name not in chosen}
    if changed := _differences(asked, defaults | checkpoint.state["signature"]):
        raise ValueError(
            f"Cannot resume from {checkpoint.path}: that run differs in {changed}. Give the same "
            "data and arguments, or start again without resume."
        )


def check_agreement(ours: Signature, group: ProcessGroup) -> None:
    changed = _differences(ours, group.on_leader(lambda: ours))
    if group.any(changed):
        cause = f"rank {group.rank} differs from rank 0 in {changed}" if changed else "one differs"
        raise ValueError(
            f"Every rank must give fit the same arguments and the whole of the same data, but "
            f"{cause}. Each rank picks its own share of the rows."
        )
