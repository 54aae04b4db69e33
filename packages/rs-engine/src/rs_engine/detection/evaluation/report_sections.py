"""What a detection run's report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from rs_boxes import Detections, to_corners
from rs_engine.detection.data.scene_pictures import (
    draw_labels,
    in_window,
    middlemost_window,
    varied_scenes,
)
from rs_engine.detection.evaluation.tables import confusion_rows, score_rows, size_rows
from rs_engine.detection.trained import TrainedDetector
from rs_engine.reports.page import Picture, ReportSection
from rs_engine.reports.plots import heat_map, panels, picture
from rs_eval import DetectionScores
from rs_imagery import Raster, Scene, draw_boxes, resampled
from rs_imagery.raster.derived import stretched

_EXAMPLES = 6
_EXAMPLE_SIDE = 640
_CURVE_POINTS = 500


def detection_sections(
    model: TrainedDetector,
    scores: DetectionScores,
    summary: Mapping[str, Any],
    scenes: Sequence[tuple[Scene, Raster]],
    found: Sequence[Detections],
) -> list[ReportSection]:
    """Return the sections on precision, recall and mistakes, with pictures of some scenes."""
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
    scale = model.settings.data.scale
    window = middlemost_window(scene, raster, scale, _EXAMPLE_SIDE)
    image = Image.fromarray(raster.read(window, scale))
    labelled = draw_labels(image, scene, window, scale, model.classes)
    found = model.confidence.annotate(found[found.scores >= model.confidence.threshold()])
    polygons, seen = in_window(to_corners(found.boxes), window, scale)
    found = found[seen].moved(0, 0, scale)
    detected = draw_boxes(
        image, polygons, found.labels, model.classes, found.scores, columns=found.columns
    )
    row = [Picture.photo(f"{scene.name}: labels", labelled), Picture.photo("detections", detected)]
    if (foreground := model.detector.foreground(raster, window)) is not None:
        heat = Image.fromarray(heat_map(foreground.numpy()))
        row.append(Picture.photo("foreground map", Image.blend(image, heat, 0.75)))
    return row


def _at_model_resolution(
    model: TrainedDetector, scene: Scene, raster: Raster, found: Detections
) -> tuple[Scene, Raster, Detections]:
    """Return the three with square pixels, resampled as the model resamples them."""
    scaling = model.detector.scaling
    if (stretch := scaling.stretch_for(raster)) != (1, 1):
        scene = replace(scene, objects=scene.objects.stretched(*stretch))
        raster, found = (
            stretched(raster, *stretch),
            found.stretched(*stretch, model.network.upright),
        )
    if (scale := scaling.scale_for(raster) / model.settings.data.scale) == 1:
        return scene, raster, found
    scene = replace(scene, objects=scene.objects.moved(0, 0, scale))
    return scene, resampled(raster, scale), found.moved(0, 0, scale)
