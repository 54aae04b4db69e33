"""The paper's whole system (§4): super-resolution, then detection, then backgrounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from bayes_rcnn.app import APP
from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.superres.model import SuperresModel
from bayes_rcnn.zoom import parts_of, parts_of_files, surest_zoom
from rs_boxes import Detections
from rs_engine.config.model_file import checksum_of
from rs_engine.config.settings import changed
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_engine.progress import OnProgress
from rs_imagery import Raster, RasterStore, lacks_georeference

_ENLARGING = 0.8  # its rough share of the time
_LARGEST_ZOOM = 8


@dataclass(frozen=True)
class System(DetectionModel):
    """A detector, with either of the other two stages or both.

    `zoom` is how many times coarser the images are than the detector's training images. Left as
    None, it follows from both resolutions, or else is judged from the images.
    """

    superres: SuperresModel | None = None
    zoom: float | None = None
    background: BackgroundModel | None = None
    judged_zoom: float | None = None

    @property
    def column_classes(self) -> Mapping[str, Sequence[str]]:
        return {"background": self.background.classes} if self.background else {}

    @property
    def conditions(self) -> dict[str, Any]:
        return super().conditions | {"--superres": self.superres and f"×{self.superres.scale}"}

    @property
    def options(self) -> dict[str, Any]:
        stages = [stage for stage in (self.superres, self.background) if stage]
        checksums = [checksum_of(stage.network, stage.settings.model_dump()) for stage in stages]
        return super().options | {"zoom": self.zoom, "stages": checksums}

    def unresampled(self, raster: Raster) -> str:
        """Return nothing with super-resolution, whose zoom stands in for a resolution."""
        return "" if self.superres else super().unresampled(raster)

    def suited_to(self, images: Sequence[Path]) -> "System":
        """One zoom for all, since many images show it more surely than each alone."""
        if self.superres is None:
            return self
        known = bool(self.settings.data.gsd)
        unknown = [
            image
            for image in images
            if not (known and (self.image_gsd or not lacks_georeference(image)))
        ]
        zoom = self.zoom
        if zoom is None and unknown:
            zoom, sure = surest_zoom(self, parts_of_files(unknown, self.store), self.superres.scale)
            doubt = (
                "" if sure else " It found too little to be sure, so give --zoom if you know it."
            )
            log.info(f"The detector does best on these images at --zoom {zoom}.{doubt}")
        if zoom and self.scale * zoom <= 1:
            log.info(
                "At this zoom the images are fine enough for the detector, so none is enlarged."
            )
        return replace(self, judged_zoom=zoom)

    def search(self, rasters: Sequence[Raster], on_progress: OnProgress) -> list[Detections]:
        if self.superres is None:
            return super().search(rasters, on_progress)

        def within(number: int) -> OnProgress:
            return lambda done: on_progress((number + done) / len(rasters))

        return [self._enlarged(self.superres, own, within(n)) for n, own in enumerate(rasters)]

    def _enlarged(
        self, superres: SuperresModel, raster: Raster, on_window: OnProgress
    ) -> Detections:
        times = superres.scale
        if self.zoom is None and raster.gsd and self.settings.data.gsd:
            scale = self.scale_for(raster)
        else:
            zoom = self.zoom or self.judged_zoom or surest_zoom(self, parts_of(raster), times)[0]
            scale = self.scale * zoom
        if scale <= 1:
            return self.at_scale(scale).detect(raster, on_window)
        with RasterStore() as store:
            parts = superres.enlarged_parts(raster, lambda done: on_window(done * _ENLARGING))
            found = self.at_scale(scale / times).detect(
                store.enlarged(raster, times, parts),
                lambda done: on_window(_ENLARGING + done * (1 - _ENLARGING)),
            )
        return found.moved(0, 0, 1 / times)

    def describe(self, raster: Raster, kept: Detections) -> Detections:
        if self.background is None:
            return kept
        scores, labels = self.background.around(raster, kept.boxes).max(1)
        columns = {"background": labels, "background_score": scores}
        return replace(kept, columns=kept.columns | columns)


def load_system(
    path: str | PathLike[str],
    device: str,
    precision: str,
    assignments: Sequence[str] = (),
    *,
    draws: int | None = None,
    superres: str | PathLike[str] | None = None,
    zoom: float | None = None,
    background: str | PathLike[str] | None = None,
    surroundings: int | None = None,
) -> System:
    if zoom is not None and (superres is None or not 1 <= zoom <= _LARGEST_ZOOM):
        raise UsageError(f"--zoom goes with --superres, and is from 1 to {_LARGEST_ZOOM}.")
    if surroundings is not None and background is None:
        raise UsageError("--surroundings is for a background model. Give --background too.")
    drawn = [] if draws is None else [f"model.uncertainty.draws={draws}"]
    detector = APP.load(path, device, precision, [*assignments, *drawn])
    enlarger = None if superres is None else SuperresModel.load(superres, detector.hardware)
    classifier = None if background is None else BackgroundModel.load(background, detector.hardware)
    if classifier and surroundings is not None:
        side = {"predict.surroundings": surroundings}
        classifier = replace(
            classifier, settings=changed(classifier.settings, side, "--surroundings")
        )
    return System(**vars(detector), superres=enlarger, zoom=zoom, background=classifier)
