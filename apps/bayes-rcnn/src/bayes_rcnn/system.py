"""The paper's whole system (§4): super-resolution, then detection, then backgrounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from bayes_rcnn.app import APP
from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.superres.model import SuperresModel
from rs_boxes import Detections
from rs_engine.detection.model import DetectionModel
from rs_engine.each_image import OnProgress
from rs_engine.errors import UsageError
from rs_engine.settings import changed
from rs_imagery import Raster, RasterStore

_ENLARGING = 0.7  # its rough share of the time


@dataclass(frozen=True)
class System(DetectionModel):
    """A detector, with either of the other two stages or both."""

    superres: SuperresModel | None = None
    background: BackgroundModel | None = None

    @property
    def column_classes(self) -> Mapping[str, Sequence[str]]:
        return {"background": self.background.classes} if self.background else {}

    def detect(self, raster: Raster, on_window: OnProgress = lambda done: None) -> Detections:
        if self.superres is None:
            return super().detect(raster, on_window)
        scale = self.superres.scale
        with RasterStore() as store:
            parts = self.superres.enlarged_parts(raster, lambda done: on_window(done * _ENLARGING))
            enlarged = store.enlarged(raster, scale, parts)
            closer = super().detect(
                enlarged, lambda d: on_window(_ENLARGING + d * (1 - _ENLARGING))
            )
        return Detections.cat([super().detect(raster), closer.moved(0, 0, 1 / scale)]).nms(
            self.merge_iou
        )

    def describe(self, raster: Raster, kept: Detections) -> Detections:
        if self.background is None:
            return kept
        scores, labels = self.background.around(raster, kept.boxes).max(1)
        return replace(
            kept, columns=kept.columns | {"background": labels, "background_score": scores}
        )


def load_system(
    path: str | PathLike[str],
    device: str,
    precision: str,
    assignments: Sequence[str] = (),
    draws: int | None = None,
    superres: str | PathLike[str] | None = None,
    background: str | PathLike[str] | None = None,
    surroundings: int | None = None,
) -> System:
    if surroundings is not None and background is None:
        raise UsageError("--surroundings is for a background model. Give --background too.")
    drawn = [] if draws is None else [f"model.uncertainty.draws={draws}"]
    detector = APP.load(path, device, precision, [*assignments, *drawn])
    enlarger = None if superres is None else SuperresModel.load(superres, detector.hardware)
    classifier = None if background is None else BackgroundModel.load(background, detector.hardware)
    if classifier and surroundings is not None:
        settings = changed(
            classifier.settings, {"predict.surroundings": surroundings}, "--surroundings"
        )
        classifier = replace(classifier, settings=settings)
    return System(**vars(detector), superres=enlarger, background=classifier)
