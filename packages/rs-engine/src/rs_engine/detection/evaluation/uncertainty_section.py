"""What a report shows about the uncertainty of a Bayesian model's detections."""

import numpy as np

from rs_engine.reports.page import ReportSection
from rs_engine.reports.plots import panels, picture
from rs_eval import MIN_SCORE, Evidence

_BINS = 25


def uncertainty_section(evidence: Evidence) -> ReportSection:
    """Return the section that compares each uncertainty between right and wrong detections."""
    evidence = evidence.where(evidence.scores > MIN_SCORE)
    groups = {"right": evidence.right, "wrong": ~evidence.right}
    groups = {name: rows for name, rows in groups.items() if rows.any()}
    columns = {name: evidence.found.columns[name].numpy() for name in evidence.informative_columns}
    if not (groups and columns):
        return ReportSection("Uncertainty", f"No detection scores above {MIN_SCORE}.")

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
        f"Medians and distributions over validation detections that score above {MIN_SCORE}. "
        "Epistemic is the variance of the class's probability between draws of the weights; "
        "aleatoric is the variance that is left within a draw. The others are the box's spread.",
        table=[["at IoU 0.5", "detections", *columns], *medians],
        figures=[[picture(figure)]],
    )
