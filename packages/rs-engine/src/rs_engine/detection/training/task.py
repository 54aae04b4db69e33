"""Detection as a task for the training loop."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from rs_boxes import Detections, Objects
from rs_engine import ranks
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.detection.evaluation.reliability_section import reliability_section
from rs_engine.detection.evaluation.report_sections import detection_sections
from rs_engine.detection.evaluation.scoring import score_detected
from rs_engine.detection.evaluation.tables import headline
from rs_engine.detection.evaluation.uncertainty_section import uncertainty_section
from rs_engine.detection.model import DetectionModel
from rs_engine.lifecycle.hold_out import no_score
from rs_engine.progress import progress_bar
from rs_engine.task import Evaluation
from rs_imagery import Augmentation, GridWindows, RandomWindows, Raster, Scene, resampled
from rs_imagery.raster.derived import stretched

OpenScenes = Sequence[tuple[Scene, Raster]]

_FIGURES = ("map50", "map75", "map", "map50_area", "map75_area", "map_area")


class DetectionTask:
    """`train` is at the model's resolution. `val` is as `eval` reads it, and may be empty."""

    def __init__(self, detector: DetectionModel, train: OpenScenes, val: OpenScenes) -> None:
        self.detector, self.model, self.val = detector, detector.network, val
        data = detector.settings.data
        scenes = [(raster, scene.objects) for scene, raster in train]
        if data.learn_difficult:
            scenes = [(r, replace(o, ignore=o.crowds)) for r, o in scenes]
        self.samples = (GridWindows if data.sampling == "grid" else RandomWindows)(
            scenes,
            int(data.window),
            data.overlap,
            detector.scale,
            Augmentation(data.flips, data.rotation, data.scale_jitter, data.light_jitter),
            detector.settings.train.seed,
            [str(scene.image or scene.name) for scene, _ in train],
        )

    def losses(self, batch: list[tuple[Tensor, Objects]], progress: float) -> dict[str, Tensor]:
        images, targets = zip(*batch, strict=True)
        return self.model.losses(self.detector.hardware.place_images(torch.stack(images)), targets)

    def save(self, path: Path) -> None:
        self.detector.save(path)

    def evaluate(self) -> Evaluation:
        """Also calibrates the detector on the same images."""
        if not self.val:
            return no_score(_FIGURES)
        with progress_bar("Scoring") as show:
            own = [raster for _, raster in ranks.share(self.val)]
            found = ranks.rejoin(self.detector.detect_each(own, lambda done: show(done, "")))
        truth = [self.detector.truth(scene.objects) for scene, _ in self.val]
        scenes = [scene for scene, _ in self.val]
        detected = Detected(self.detector, found, truth, scenes, self.detector.classes)
        model = replace(self.detector, calibration=detected.fit_calibration())
        calibration = detected.calibration_summary(model.calibration)
        least = model.confidence.threshold()
        scores, summary = score_detected(detected.outlines, truth, model.classes, least)
        shown = [_as_seen(model, *opened, one) for opened, one in zip(self.val, found, strict=True)]
        val = [(scene, raster) for scene, raster, _ in shown]
        sections = detection_sections(model, scores, summary, val, [one for *_, one in shown])
        sections.append(reliability_section(calibration))
        if found[0].columns:
            sections.append(uncertainty_section(detected.evidence))
        metrics = summary | {"calibration": calibration}
        return Evaluation(metrics, headline(summary), sections, model.save)


def _as_seen(
    model: DetectionModel, scene: Scene, raster: Raster, found: Detections
) -> tuple[Scene, Raster, Detections]:
    """Return them at the model's resolution, for the report's pictures."""
    if (stretch := model.squaring(raster)) != (1, 1):
        scene = replace(scene, objects=scene.objects.stretched(*stretch))
        raster, found = stretched(raster, *stretch), found.stretched(*stretch, model.upright)
    if (scale := model.scale_for(raster) / model.scale) == 1:
        return scene, raster, found
    scene = replace(scene, objects=scene.objects.moved(0, 0, scale))
    return scene, resampled(raster, scale), found.moved(0, 0, scale)
