"""What a report shows about whether probabilities and error bars mean what they say."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rs_engine.detection.evaluation.tables import calibration_notes, calibration_rows
from rs_engine.reports.page import ReportSection
from rs_engine.reports.plots import picture


def reliability_section(summary: Mapping[str, Any]) -> ReportSection:
    """Return the section with the reliability diagrams of a calibration's summary."""
    from matplotlib.figure import Figure

    shown = {"Raw score": summary.get("uncalibrated", {}), "Calibrated probability": summary}
    shown = {title: part["bins"] for title, part in shown.items() if "bins" in part}
    notes = list(calibration_notes(summary))
    if not shown:
        return ReportSection("Calibration", "\n".join(notes))
    figure = Figure(figsize=(12, 4), layout="constrained")
    for n, (title, bins) in enumerate(shown.items()):
        _diagram(figure.add_subplot(1, 3, n + 1, title=title), bins)
    notes.append(
        "Each point is a bin, with its number of detections. On the diagonal, a figure means what "
        "it says. Grey bars show how far chance moves 95 % of bins of that size."
    )
    rows = calibration_rows(summary)
    return ReportSection("Calibration", "\n".join(notes), rows, [[picture(figure)]])


def _diagram(panel: Any, bins: Mapping[str, list[float]]) -> None:
    sizes, claimed, observed = (np.array(bins[n]) for n in ("detections", "claimed", "observed"))
    simulated = np.random.default_rng(0).binomial(sizes, claimed, (1000, len(sizes))) / sizes
    low, high = np.quantile(simulated, [0.025, 0.975], axis=0)
    panel.vlines(claimed, low, high, "#d8dde4", linewidth=6)
    panel.plot([0, 1], [0, 1], color="#556070", linewidth=0.8)
    panel.plot(claimed, observed, "o")
    for size, x, y in zip(sizes, claimed, observed, strict=True):
        panel.annotate(str(size), (x, y), (0, 6), textcoords="offset points", ha="center", size=8)
    panel.set(xlim=(0, 1.04), ylim=(-0.02, 1.08), xlabel="claimed", ylabel="share that is right")
    panel.spines[["top", "right"]].set_visible(False)
