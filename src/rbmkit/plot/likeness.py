"""Samples beside data: as pictures, as the spread of each column, or as maps of whole rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from torch import Tensor

from rbmkit.estimators.fitted import Array
from rbmkit.plot.charts import draw_histograms
from rbmkit.plot.evidence import Evidence
from rbmkit.plot.pictures import Shape, grid, value_range
from rbmkit.plot.style import DATA, MODEL, SMALL_INCHES, Panel, legend, literal

MOST_COLUMNS = 12
_N_PICTURES, _MOST_LABELS, _MAPPED_ROWS, _MAPPED_COLUMNS = 36, 8, 60, 200


def as_frame(evidence: Evidence, rows: Tensor) -> Any:
    """Encoded rows with the user's names, labels and units."""
    frame = pd.DataFrame(evidence.encoding.decode(rows, snap=False))
    return frame.add_prefix("x") if evidence.encoding.names is None else frame


def _picture_panels(evidence: Evidence, shape: Shape) -> list[Panel]:
    encoding = evidence.encoding
    data, samples = (
        evidence.model._in_column_order(
            rows[:_N_PICTURES].numpy() * encoding.scale + encoding.shift
        ).reshape(-1, *shape)
        for rows in (evidence.data, evidence.samples)
    )
    return [grid("Data", data, value_range(data)), grid("Samples", samples, value_range(data))]


def _draw_shares(data: Any, samples: Any, axes: Axes) -> None:
    shares = [own.dropna().astype(object).value_counts(normalize=True) for own in (data, samples)]
    labels = shares[0].add(shares[1], fill_value=0).nlargest(_MOST_LABELS).index
    places = np.arange(len(labels))
    for own, shift, colour, name in zip(
        shares, (-0.2, 0.2), (DATA, MODEL), ("data", "samples"), strict=True
    ):
        lengths = own.reindex(labels, fill_value=0)
        axes.barh(places + shift, lengths, 0.4, color=colour, alpha=0.55, label=name)
    spelt = [f"{label:g}" if isinstance(label, float) else label for label in labels]
    axes.set_yticks(places, [literal(label, 16) for label in spelt])
    axes.invert_yaxis()
    legend(axes)


def _column_panels(evidence: Evidence) -> list[Panel]:
    frames = [as_frame(evidence, rows) for rows in (evidence.data, evidence.samples)]
    panels = []
    for at, kind in enumerate(evidence.encoding.kinds[:MOST_COLUMNS]):
        data, samples = (frame.iloc[:, at] for frame in frames)
        if kind == "gaussian" or (kind == "bernoulli" and samples.nunique() > 2):
            series = [
                (label, own.to_numpy(np.float64, na_value=np.nan), colour)
                for label, own, colour in (("data", data, DATA), ("samples", samples, MODEL))
            ]
            draw = partial(draw_histograms, series, "")
        else:
            draw = partial(_draw_shares, data, samples)
        panels.append(Panel(str(data.name), draw, SMALL_INCHES))
    return panels


def _codes(evidence: Evidence, rows: Tensor) -> Array:
    """Discrete rows as one number a column: the unit's value, or the place of the category."""
    encoding = evidence.encoding
    places = [np.arange(size) for size in encoding.category_sizes]
    values = rows.numpy() * np.concatenate([np.ones(encoding.n_bernoulli), *places])
    columns, first_units = np.unique(encoding.unit_column, return_index=True)
    order = first_units.argsort()
    return np.add.reduceat(values, first_units[order], axis=1)[:, columns[order].argsort()]


def _draw_map(codes: Array, most: float, axes: Axes) -> None:
    colours = colormaps["Blues" if most <= 1 else "turbo"].with_extremes(bad="#cbd5e0")
    axes.imshow(codes, colours, aspect="auto", interpolation="nearest", vmin=0, vmax=most)
    axes.set(xlabel="column", ylabel="row", yticks=[])


def _map_panels(evidence: Evidence) -> list[Panel]:
    most = max([1, *(size - 1 for size in evidence.encoding.category_sizes)])
    return [
        Panel(
            title,
            partial(_draw_map, _codes(evidence, rows[:_MAPPED_ROWS])[:, :_MAPPED_COLUMNS], most),
        )
        for title, rows in (("Data", evidence.data), ("Samples", evidence.samples))
    ]


def sample_panels(evidence: Evidence, shape: Shape | None) -> list[Panel]:
    if shape is not None:
        return _picture_panels(evidence, shape)
    is_table = evidence.encoding.n_gaussian or evidence.encoding.n_columns <= 2 * MOST_COLUMNS
    return _column_panels(evidence) if is_table else _map_panels(evidence)
