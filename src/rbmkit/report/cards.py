"""The comparison of samples with data, as the page shows it: a card a column, and the pairs."""

from typing import Any, NamedTuple

import numpy as np

from rbmkit.analysis.comparison import number, percent
from rbmkit.data.cells import Array
from rbmkit.plot import charts, likeness
from rbmkit.plot.distributions import Distribution, distribution
from rbmkit.plot.evidence import Evidence
from rbmkit.plot.measures import Paired
from rbmkit.plot.style import Panel

_MOST_CARDS, _MOST_CARDS_OF_LONG_ROWS, _N_PAIRS, _N_SCATTERS, _SPREAD_OUT = 500, 8, 6, 2, 15


class Line(NamedTuple):
    name: str
    real: str
    synthetic: str
    is_off: bool = False


class Card(NamedTuple):
    """A column has either ``bars``, each a line and two widths, or a histogram's ``outlines``."""

    name: str
    faults: tuple[str, ...]
    bars: list[tuple[Line, int, int]]
    outlines: list[str]
    axis: tuple[str, str, str]
    lines: list[Line]


def _outline(shares: Array, tallest: float) -> str:
    """An SVG path in a box of 100 by 100."""
    xs, ys = np.linspace(0, 100, len(shares) + 1)[1:], 100 - 98 * shares / tallest
    return "M0 100" + "".join(f"V{y:.0f}H{x:.1f}" for x, y in zip(xs, ys, strict=True)) + "V100"


def _lines(own: Any, found: Distribution) -> list[Line]:
    lines = []
    if own.kind == "numbers" and "empty" not in own.faults and own.real_gaps < 1:
        ranges = [
            f"{number(low)} to {number(high)}"
            for low, high in ((own.real_min, own.real_max), (own.synthetic_min, own.synthetic_max))
        ]
        lines.append(
            Line("mean", number(own.real_mean), number(own.synthetic_mean), "mean" in own.faults)
        )
        if not found.labels:
            lines.append(Line("deviation", number(own.real_std), number(own.synthetic_std)))
            lines.append(Line("range", ranges[0], ranges[1], "range" in own.faults))
        if (own.real_zeros or own.synthetic_zeros) and not found.labels:
            zeros = percent(own.real_zeros), percent(own.synthetic_zeros)
            lines.append(Line("zeros", *zeros, "zeros" in own.faults))
    if own.real_gaps or own.synthetic_gaps:
        lines.append(Line("gaps", percent(own.real_gaps), percent(own.synthetic_gaps)))
    return lines


def _card(own: Any, found: Distribution) -> Card:
    tallest = max(found.real.max(), found.synthetic.max()) or 1
    bars = [
        (
            Line(label, percent(real), percent(synthetic)),
            round(100 * real / tallest),
            round(100 * synthetic / tallest),
        )
        for label, real, synthetic in zip(found.labels, found.real, found.synthetic, strict=False)
    ]
    if bars:
        return Card(own.Index, own.faults, bars, [], ("", "", ""), _lines(own, found))
    outlines = [_outline(shares, tallest) for shares in (found.real, found.synthetic)]
    low = max(found.edges[0], np.fmin(own.real_min, own.synthetic_min))
    high = min(found.edges[-1], np.fmax(own.real_max, own.synthetic_max))
    if low % 1 in (0, 0.5) and high % 1 in (0, 0.5) and high - low > 4:  # Edges between counts.
        low, high = np.ceil(low), np.floor(high)
    axis = number(low), "zeros left out" * found.omits_zeros, number(high)
    return Card(own.Index, own.faults, [], outlines, axis, _lines(own, found))


def cards(evidence: Evidence) -> list[Card]:
    """Every column of a table. Of very many, or of long rows, those that are furthest off."""
    columns = evidence.comparison.columns
    is_off = columns["faults"].map(bool).to_numpy()
    worst_first = np.lexsort([-columns["distance"].to_numpy(float), ~is_off])
    most = _MOST_CARDS if evidence.is_table else min(is_off.sum(), _MOST_CARDS_OF_LONG_ROWS)
    places = np.sort(worst_first[:most])
    rows = zip(places.tolist(), columns.iloc[places].itertuples(), strict=True)
    return [_card(own, distribution(evidence.reweighted, at)) for at, own in rows]


def worst_pairs(evidence: Evidence) -> list[Line]:
    return [
        Line(
            f"{own.first} with {own.second}",
            f"{own.real:z.2f}",
            f"{own.synthetic:z.2f}",
            own.is_off,
        )
        for own in evidence.comparison.pairs[:_N_PAIRS].itertuples()
    ]


def pair_panels(evidence: Evidence) -> list[Panel]:
    """Every pair's association, then the points of the most tightly tied columns of numbers."""
    tables, pairs = evidence.tables, evidence.comparison.pairs
    paired = Paired(pairs["real"].to_numpy(float), pairs["synthetic"].to_numpy(float))
    panels = [charts.agreement_panel("The association of each pair", paired)]
    unshown = {
        tables.names[at]: at
        for at in range(len(tables.names))
        if at not in tables.labels and len(np.unique(tables.real[:1000, at])) > _SPREAD_OUT
    }
    for own in pairs.sort_values("real", key=abs, ascending=False).itertuples():
        if len(panels) <= _N_SCATTERS and own.first in unshown and own.second in unshown:
            across, up = unshown.pop(own.first), unshown.pop(own.second)
            panels.append(likeness.scatter_panel(tables, across, up))
    return panels
