"""Grids of small plots for reports. matplotlib is slow to import, so it loads on first use."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rs_engine.reports.page import Picture
from rs_imagery import Pixels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 5
_LOSS_POINTS = 150


def panels(titles: Sequence[str], x_label: str) -> tuple["Figure", list["Axes"]]:
    """Return a figure with an empty plot for each title, five to a row, and those plots."""
    from matplotlib.figure import Figure

    rows = math.ceil(len(titles) / _COLUMNS)
    figure = Figure(figsize=(12, 2.4 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, _COLUMNS, n + 1) for n in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, parse_math=False, fontsize=11)
        panel.set_xlabel(x_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def picture(figure: "Figure") -> Picture:
    """Return the figure as an SVG picture."""
    from matplotlib import rc_context

    # Text stays text, so that the browser's fonts draw class names in any script.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content := io.BytesIO(), format="svg")
    return Picture.encoded("", content.getvalue(), "svg+xml")


def heat_map(values: Pixels) -> Pixels:
    """Return values (H, W) from 0 to 1 as RGB pixels, from black through red to yellow."""
    from matplotlib import colormaps

    return colormaps["inferno"](values, bytes=True)[..., :3]


def loss_curves(losses: Mapping[str, Sequence[float]]) -> Picture:
    """Return a plot of each named loss against the step, averaged down to 150 points."""
    figure, axes = panels(list(losses), "step")
    for panel, values in zip(axes, losses.values(), strict=True):
        steps = np.arange(1, len(values) + 1)
        parts = np.array_split(np.column_stack([steps, values]), min(len(values), _LOSS_POINTS))
        panel.plot(*np.array([part.mean(0) for part in parts]).T)
        panel.set_ylim(bottom=0)
    return picture(figure)
