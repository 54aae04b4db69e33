"""What a report shows about the uncertainty of a Bayesian model's detections."""

from collections.abc import Sequence

import numpy as np

from rs_boxes import Detections, Objects
from rs_engine.plots import panels, picture
from rs_engine.report import ReportSection
from rs_eval import Outcome, Outlines, outcomes

_LEAST_SCORE = 0.3
_BINS = 25


def uncertainty_section(found: Sequence[Detections], truth: Sequence[Objects]) -> ReportSection:
    """Each column's distribution over right and over wrong detections."""
    found = [own[own.scores >= _LEAST_SCORE] for own in found]
    outcome = outcomes(Outlines.of(found), truth)[:, 0]
    groups = {"right": outcome == Outcome.HIT, "wrong": outcome == Outcome.FALSE}
    groups = {name: rows for name, rows in groups.items() if rows.any()}
    columns = {name: c.numpy() for name, c in Detections.cat(found).columns.items() if c.any()}
    if not (groups and columns):
        return ReportSection("Uncertainty", f"No detection scores {_LEAST_SCORE} or more.")

    figure, axes = panels(list(columns), "log₁₀")
    for panel, values in zip(axes, columns.values(), strict=True):
        exponents = np.log10(values.clip(min=1e-10))
        edges = np.histogram_bin_edges(exponents, _BINS)
        for name, rows in groups.items():
            shares = np.histogram(exponents[rows], edges)[0] / rows.sum()
            panel.stairs(shares, edges, fill=True, alpha=0.55, label=name)
    axes[0].set_ylabel("share")
    axes[0].legend(frameon=False)
    medians = [
        [name, str(rows.sum()), *(f"{np.median(c[rows]):.2g}" for c in columns.values())]
        for name, rows in groups.items()
    ]
    return ReportSection(
        "Uncertainty",
        f"Medians and distributions over validation detections that score {_LEAST_SCORE} or more. "
        "Epistemic is the variance of the class's probability between draws of the weights; "
        "aleatoric is the variance that is left within a draw. The others are the box's spread.",
        table=[["at IoU 0.5", "detections", *columns], *medians],
        figures=[[picture(figure)]],
    )
