"""Colours, labels and the arrangement of panels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# These stay distinct under the common kinds of colour blindness.
DATA, MODEL, NEUTRAL = "#2b6cb0", "#dd6b20", "#718096"
CHART_INCHES, SMALL_INCHES = (4.2, 3.1), (2.8, 2.0)


class Panel(NamedTuple):
    """One chart. A figure sets panels side by side, and the report lets the browser wrap them."""

    title: str
    draw: Callable[[Axes], None]
    inches: tuple[float, float] = CHART_INCHES


def literal(text: object, most: int = 40) -> str:
    """Short text on one line, which Matplotlib will not read as mathematics."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(shown) > most:  # Names tend to differ at their ends, and a category stands there.
        shown = f"{shown[: most // 2]}…{shown[1 - most // 2 :]}"
    return shown.replace("$", r"\$")


def arrange(panels: Sequence[Panel], *, titled: bool = True, n_columns: int = 0) -> Figure:
    n_columns = n_columns or min(len(panels), 4 if len(panels) > 6 or len(panels) == 4 else 3)
    n_rows = math.ceil(len(panels) / n_columns)
    width, height = panels[0].inches
    figure = Figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        panel.draw(axes)
        if titled:
            axes.set_title(literal(panel.title, int(10 * width)), fontsize=10)
    return figure


def say(axes: Axes, message: str) -> None:
    """Put a message where a chart has nothing to show."""
    axes.text(0.5, 0.5, message, ha="center", va="center", color=NEUTRAL)
    axes.set_axis_off()


def legend(axes: Axes) -> None:
    """A legend in room made for it at the top, where it hides nothing."""
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 0.9),
        ncols=2,
        frameon=False,
        fontsize=8,
        borderaxespad=0,
        handlelength=1.2,
        columnspacing=1,
    )
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.12 * (high - low))
