"""What a detection run's report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from rs_boxes import Detections, to_corners
from rs_engine.detection.data.scene_pictures import draw_labelled_window, in_window, varied_scenes
from rs_engine.detection.evaluation import tables
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.detection.trained import TrainedDetector
from rs_engine.reports.page import Picture, ReportSection
from rs_engine.reports.plots import heat_map, panels, picture
from rs_eval import MIN_SCORE, DetectionScores, Evidence
from rs_imagery import Raster, Scene, draw_boxes, resampled
from rs_imagery.raster.derived import stretched
from rs_imagery.words import counted

_EXAMPLES = 6
_EXAMPLE_SIDE = 640
_CURVE_POINTS = 500
_BINS = 25
_MEANINGS = {
    "misfit": "Misfit is 1 minus the IoU that the network expects of its box.",
    "epistemic": "Epistemic is the variance of the class's probability between draws of weights.",
    "aleatoric": "Aleatoric is the variance that is left within a draw.",
    "centre_std_px": "The others are the box's spread between draws.",
}


def detection_sections(
    model: TrainedDetector,
    scores: DetectionScores,
    summary: Mapping[str, Any],
    scenes: Sequence[tuple[Scene, Raster]],
    detected: Detected,
) -> list[ReportSection]:
    """Return the sections on precision, recall, mistakes and calibration, with some examples."""
    chosen = varied_scenes([scene for scene, _ in scenes], _EXAMPLES)
    kept = f"with {model.confidence.threshold()}"
    shown = detected.kept(model.confidence.threshold())
    confusion = tables.confusion_rows(summary)
    return [
        ReportSection(
            "Average precision",
            f"On {counted(scores.images, 'validation image')}, by the DOTA devkit's rules. "
            "AP is the 11-point average unless the column says otherwise."
            + f"\n{tables.POINT_SCORES}"
            * ("points" in summary),
            table=tables.score_rows(summary),
        ),
        ReportSection("Precision and recall", figures=[[_curves(scores)]]),
        ReportSection(
            "Confusion", f"Detections {kept}. {tables.f1_score(summary)}", table=confusion
        ),
        ReportSection("Recall by size", table=tables.size_rows(summary)),
        ReportSection(
            "Examples",
            f"Validation images that show many classes, with the detections {kept}, which "
            "`predict` keeps. Grey labels count as neither hits nor misses.",
            figures=[_example(model, *scenes[n], shown[n]) for n in chosen],
        ),
        _reliability_section(summary["calibration"]),
        *([_uncertainty_section(detected.evidence)] if detected.found[0].columns else []),
    ]


def _curves(scores: DetectionScores) -> Picture:
    figure, axes = panels(list(scores.classes), "recall")
    for panel, of_class in zip(axes, scores.classes.values(), strict=True):
        for iou in (0.5, 0.75):
            curve = of_class.curves[iou]
            step = len(curve.recall) // _CURVE_POINTS + 1
            panel.plot(curve.recall[::step], curve.precision[::step], label=f"IoU {iou}")
        panel.set(xlim=(0, 1.02), ylim=(0, 1.03))
    axes[0].set_ylabel("precision")
    axes[0].legend(loc="lower left", frameon=False)
    return picture(figure)


def _example(
    model: TrainedDetector, scene: Scene, raster: Raster, found: Detections
) -> list[Picture]:
    """Return pictures of the labels, the detections and the foreground in a part of the scene."""
    scene, raster, found = _at_model_resolution(model, scene, raster, found)
    scale, classes = model.settings.data.scale, model.classes
    window, image, labelled = draw_labelled_window(scene, raster, scale, _EXAMPLE_SIDE, classes)
    polygons, seen = in_window(to_corners(found.boxes), window, scale)
    found = found[seen].moved(0, 0, scale)
    drawn = draw_boxes(image, polygons, found.labels, classes, found.scores, columns=found.columns)
    row = [Picture.photo(f"{scene.name}: labels", labelled), Picture.photo("detections", drawn)]
    if (foreground := model.detector.foreground(raster, window)) is not None:
        heat = Image.fromarray(heat_map(foreground.numpy()))
        row.append(Picture.photo("foreground map", Image.blend(image, heat, 0.75)))
    return row


def _at_model_resolution(
    model: TrainedDetector, scene: Scene, raster: Raster, found: Detections
) -> tuple[Scene, Raster, Detections]:
    """Return the scene, its raster and its detections in square pixels of the model's size."""
    scaling = model.detector.scaling
    if (stretch := scaling.stretch_for(raster)) != (1, 1):
        scene = replace(scene, objects=scene.objects.stretched(*stretch))
        raster = stretched(raster, *stretch)
        found = found.stretched(*stretch, model.network.upright)
    if (scale := scaling.scale_for(raster) / model.settings.data.scale) == 1:
        return scene, raster, found
    scene = replace(scene, objects=scene.objects.moved(0, 0, scale))
    return scene, resampled(raster, scale), found.moved(0, 0, scale)


def _reliability_section(summary: Mapping[str, Any]) -> ReportSection:
    """Return the section with the reliability diagrams of a calibration's summary."""
    from matplotlib.figure import Figure

    shown = {"Raw score": summary.get("uncalibrated", {}), "Calibrated probability": summary}
    shown = {title: part["bins"] for title, part in shown.items() if "bins" in part}
    notes = list(tables.calibration_notes(summary))
    if not shown:
        return ReportSection("Calibration", "\n".join(notes))
    figure = Figure(figsize=(12, 4), layout="constrained")
    for n, (title, bins) in enumerate(shown.items()):
        _diagram(figure.add_subplot(1, 3, n + 1, title=title), bins)
    notes.append(
        "Each point is a bin, with its number of detections. A point on the diagonal is right as "
        "often as it claims. Grey bars show how far chance moves 95 % of bins of that size."
    )
    rows = tables.calibration_rows(summary)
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


def _uncertainty_section(evidence: Evidence) -> ReportSection:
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
        + " ".join(meaning for name, meaning in _MEANINGS.items() if name in columns),
        table=[["at IoU 0.5", "detections", *columns], *medians],
        figures=[[picture(figure)]],
    )
