"""Fit and sample at the command line, as a guide does, and compare the samples with the data."""

from pathlib import Path
from typing import Any

import numpy as np

from experiments.common import FIGURES, WORK, Results
from experiments.guides import GUIDES, follow
from rbmkit import load, read
from rbmkit.analysis.aligned import align
from rbmkit.analysis.copying import nearest, points_of
from rbmkit.plot import charts, measures
from rbmkit.plot.evidence import Evidence
from rbmkit.plot.measures import Paired
from rbmkit.plot.style import arrange

_N_QUERIES = 1000


def fit_and_sample(name: str, data: Path, output: str) -> tuple[Any, Any]:
    """The model and the samples that a guide makes, unless they are in the work folder already."""
    folder = WORK / name
    if not (folder / output).exists():
        follow(GUIDES / f"{name}.md", data, folder)
    return load(folder / f"{name}.rbm"), read(folder / output)


def statistics(rows: np.ndarray, owner: np.ndarray, weights: Any = None) -> list[np.ndarray]:
    """Frequencies f_i, and f_ij - f_i f_j for the pairs of units that differ in ``owner``."""
    covariance = np.cov(rows, rowvar=False, aweights=weights, ddof=0)
    return [np.average(rows, 0, weights), covariance[np.triu(owner[:, None] != owner)]]


def judge(name: str, model: Any, X: Any, samples: Any, weights: np.ndarray) -> None:
    """Score the samples, a redraw of the data (the best possible) and independent sites."""
    generator = np.random.default_rng(0)
    tables = align(X, samples, generator)
    data = tables.real
    weights = weights[tables.real_places]
    picks = generator.choice(len(data), tables.synthetic.shape, p=weights / weights.sum())
    rivals = {
        "samples": tables.synthetic,
        "redrawn data": data[picks[:, 0]],
        "independent sites": np.take_along_axis(data, picks, 0),
    }

    def measured(rows: np.ndarray, weights: Any = None) -> list[np.ndarray]:
        units, owner = measures.as_units(rows, tables.labels)
        return statistics(units.numpy(), owner, weights)

    truth = measured(data, weights)

    def compared(rival: str) -> list[Paired]:
        return list(map(Paired, truth, measured(rivals[rival])))

    def scores(rival: str) -> dict[str, float]:
        sites, pairs = compared(rival)
        # A redrawn row must not find itself.
        itself = picks[:_N_QUERIES, 0] if rival == "redrawn data" else np.full(_N_QUERIES, -1)
        points, costs = points_of(np.vstack([rivals[rival][:_N_QUERIES], data]), tables.labels)
        distances = nearest(points[:_N_QUERIES], points[_N_QUERIES:], itself, costs)
        found = {
            "site_r": sites.correlation(),
            "site_rmse": np.sqrt(np.mean((sites.data - sites.model) ** 2)),
            "pair_r": pairs.correlation(),
            "pair_slope": pairs.data @ pairs.model / (pairs.data @ pairs.data),
            "nearest_median": np.median(distances),
            "nearest_least": distances.min(),
            "share_copied": np.mean(distances == 0),
        }
        return {key: round(float(value), 4) for key, value in found.items()}

    for rival in rivals:
        Results(name).once(rival, lambda rival=rival: scores(rival))
    titles = "Site frequencies", "Pair covariances"
    panels = [*map(charts.agreement_panel, titles, compared("samples"))]
    panels.append(charts.neighbour_panel(Evidence(model, X, samples)))
    FIGURES.mkdir(exist_ok=True)
    arrange(panels).savefig(FIGURES / f"{name}.png", dpi=70)
