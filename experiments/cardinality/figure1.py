"""Figure 1: filters, and lifetime and population sparsity, on the convex set."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.cardinality.models import MODELS, make
from experiments.cardinality.sweeps import TARGET, sweep
from experiments.common import parser
from experiments.drawing import draw_pictures, label, save
from rbmkit.datasets import load_montreal
from rbmkit.plot.style import DATA, MODEL, NEUTRAL

N_UNITS, N_EPOCHS = 200, 20
PENALTIES = (0.1, 1.0, 10.0)
_COLOURS = {"sparse": DATA, "cardinality": MODEL}


def _model(name: str, weight: float) -> Any:
    return make(name, N_UNITS, TARGET, sparsity_weight=weight, n_iter=N_EPOCHS, learning_rate=1e-2)


def main() -> None:
    splits = load_montreal("convex", parser(__doc__).parse_args().data)
    rows, figure = splits.train, Figure(figsize=(12, 5.8), layout="constrained")
    panels = figure.subplots(2, 4)
    title = "Convex" + " (regenerated)" * splits.regenerated
    draw_pictures(panels[0, 0], title, rows[:25], 28, signed=False)
    panels[1, 0].hist(100 * rows.mean(1), np.linspace(0, 100, 41), color=NEUTRAL)
    label(panels[1, 0], "The data", "Pixels on, %", "Examples")
    shown = np.random.default_rng(0).choice(N_UNITS, 25, replace=False)
    for (name, colour), (_, filters, *charts) in zip(_COLOURS.items(), panels, strict=True):
        _, weight, model = sweep(f"convex/{name}", partial(_model, name), rows, PENALTIES)
        draw_pictures(filters, f"{MODELS[name]}, λ = {weight:g}", model.components_[shown], 28)
        activity = 100 * model.transform(rows)
        kinds = [("Lifetime", "Units"), ("Population", "Examples")]
        for axis, (axes, (kind, counted)) in enumerate(zip(charts, kinds, strict=True)):
            axes.hist(activity.mean(axis), np.arange(-0.5, 101), color=colour)
            axes.set_xlim(-1, 60)
            label(axes, f"{MODELS[name]}: {kind.lower()}", "Mean activity, %", counted)
    save(figure, "cardinality-figure1")


if __name__ == "__main__":
    main()
