"""What a detection run's report shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps
from PIL import Image

from rs_boxes import Detections, to_corners
from rs_engine.detection.data.scene_pictures import (
    draw_labels,
    in_view,
    middlemost_window,
    varied_scenes,
)
from rs_engine.detection.evaluation.tables import confusion_rows, score_rows, size_rows
from rs_engine.detection.model import DetectionModel
from rs_engine.reports.page import Picture, ReportSection
from rs_engine.reports.plots import panels, picture
from rs_eval import DetectionScores
from rs_imagery import Raster, Scene, draw_boxes

_EXAMPLES = 6
_EXAMPLE_SIDE = 640
_CURVE_POINTS = 500


def detection_sections(
    model: DetectionModel,
    scores: DetectionScores,
    summary: Mapping[str, Any],
    scenes: Sequence[tuple[Scene, Raster]],
    found: Sequence[Detections],
) -> list[ReportSection]:
    examples = [
        _example(model, *scenes[n], found[n])
        for n in varied_scenes([s for s, _ in scenes], _EXAMPLES)
    ]
    return [
        ReportSection(
            "Average precision",
            f"On {scores.images} validation images, by the DOTA devkit's rules. "
            "11-point unless the column says otherwise.",
            table=score_rows(summary),
        ),
        ReportSection("Precision and recall", figures=[[_curves(scores)]]),
        ReportSection(
            "Confusion",
            f"Detections that score {model.confidence.threshold():.4g} or more, at IoU 0.5.",
            table=confusion_rows(summary),
        ),
        ReportSection("Recall by size", table=size_rows(summary)),
        ReportSection(
            "Examples",
            f"Validation images, chosen by their labels to show many classes. Detections score "
            f"{model.confidence.threshold():.4g} or more, as `predict` keeps. Grey labels are "
            "neither hits nor misses.",
            figures=examples,
        ),
    ]


def _curves(scores: DetectionScores) -> Picture:
    figure, axes = panels(list(scores.classes), "recall")
    for panel, one in zip(axes, scores.classes.values(), strict=True):
        for iou in (0.5, 0.75):
            curve = one.curves[iou]
            step = len(curve.recall) // _CURVE_POINTS + 1
            panel.plot(curve.recall[::step], curve.precision[::step], label=f"IoU {iou}")
        panel.set(xlim=(0, 1.02), ylim=(0, 1.03))
    axes[0].set_ylabel("precision")
    axes[0].legend(loc="lower left", frameon=False)
    return picture(figure)


def _example(
    model: DetectionModel, scene: Scene, raster: Raster, found: Detections
) -> list[Picture]:
    """The truth, the detections and the foreground map, around the scene's middlemost object."""
    window = middlemost_window(scene, raster, model.scale, _EXAMPLE_SIDE)
    image = Image.fromarray(raster.read(window, model.scale))
    labelled = draw_labels(image, scene, window, model.scale, model.classes)
    found = model.confidence.annotate(found[found.scores >= model.confidence.threshold()])
    polygons, seen = in_view(to_corners(found.boxes), window, model.scale)
    found = found[seen].moved(0, 0, model.scale)
    detected = draw_boxes(
        image, polygons, found.labels, model.classes, found.scores, columns=found.columns
    )
    row = [Picture.photo(f"{scene.name}: labels", labelled), Picture.photo("detections", detected)]
    if (foreground := model.foreground(raster, window)) is not None:
        heat = Image.fromarray(colormaps["inferno"](foreground.numpy(), bytes=True)).convert("RGB")
        row.append(Picture.photo("foreground map", Image.blend(image, heat, 0.75)))
    return row
