"""Detection as a task for the training loop."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from rs_boxes import Objects
from rs_engine import ranks
from rs_engine.detection.app import OpenScenes
from rs_engine.detection.confidence.familiarity import UsualAppearance
from rs_engine.detection.evaluation.detected import Detected, Labelled
from rs_engine.detection.evaluation.report_sections import detection_sections
from rs_engine.detection.evaluation.tables import headline
from rs_engine.detection.trained import TrainedDetector
from rs_engine.lifecycle.hold_out import no_score
from rs_engine.progress import progress_bar
from rs_engine.task import Evaluation
from rs_imagery import Augmentation, GridWindows, RandomWindows

_FIGURES = ("map50", "map75", "map", "map50_area", "map75_area", "map_area")


class DetectionTask:
    """Trains a detector on augmented windows, and then scores and calibrates it.

    The `train` scenes are at the model's resolution. The `val` scenes are as `eval` reads them,
    and there may be none. `uncalibrated` is a reason not to calibrate on them, if there is one.
    """

    def __init__(
        self, trained: TrainedDetector, train: OpenScenes, val: OpenScenes, uncalibrated: str = ""
    ) -> None:
        self.trained, self.model, self.val = trained, trained.network, val
        self.uncalibrated, data = uncalibrated, trained.settings.data
        scenes = [(raster, scene.objects) for scene, raster in train]
        if data.learn_difficult:
            scenes = [(raster, replace(drawn, ignore=drawn.crowds)) for raster, drawn in scenes]
        self.samples = (GridWindows if data.sampling == "grid" else RandomWindows)(
            scenes,
            data.window,
            data.overlap,
            data.scale,
            Augmentation(
                data.flips,
                data.rotation,
                data.scale_jitter,
                data.light_jitter,
                data.mosaic,
                trained.settings.predict.scales,
            ),
            trained.settings.train.seed,
            [str(scene.image or scene.name) for scene, _ in train],
        )

    def losses(self, batch: list[tuple[Tensor, Objects]], progress: float) -> dict[str, Tensor]:
        """Return the network's losses on windows (bands, H, W), each with its objects."""
        (images, targets), detector = zip(*batch, strict=True), self.trained.detector
        return detector.network.losses(detector.hardware.place_pixels(torch.stack(images)), targets)

    def save(self, path: Path) -> None:
        """Write the model, which is not calibrated yet."""
        self.trained.write(path)

    def evaluate(self) -> Evaluation:
        """Score the model on the validation scenes, and calibrate it on them."""
        if not self.val:
            return no_score(_FIGURES)
        with progress_bar("Scoring") as show:
            rasters = [raster for _, raster in ranks.share(self.val)]
            found = self.trained.detector.detect_each(rasters, lambda done: show(done, ""))
        labelled = Labelled([scene for scene, _ in self.val], self.trained.classes)
        detected = Detected(self.trained, labelled, ranks.rejoin(found))
        fitted = None if self.uncalibrated else detected.fit_calibration(self._usual_appearance)
        model = replace(self.trained, calibration=fitted)
        detected = replace(detected, model=model)
        scores, summary = detected.scores(model.confidence.threshold())
        reason = {"reason": self.uncalibrated} if self.uncalibrated else {}
        metrics = summary | {"calibration": detected.calibration_summary(fitted) | reason}
        sections = detection_sections(model, scores, metrics, self.val, detected)
        return Evaluation(metrics, headline(summary), sections, model.write)

    def _usual_appearance(self) -> UsualAppearance | None:
        """Return the appearance of the training images."""
        windows = self.trained.detector.appearances([raster for raster, _ in self.samples.scenes])
        return UsualAppearance.fit(windows) if windows else None
