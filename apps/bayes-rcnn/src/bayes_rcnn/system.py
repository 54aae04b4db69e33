"""The paper's whole system (§4): super-resolution, then detection, then backgrounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.superres.model import SuperresModel
from bayes_rcnn.zoom import parts_of, parts_of_files, surest_zoom
from rs_boxes import Detections
from rs_engine.config.model_file import checksum_of
from rs_engine.config.settings import changed
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_engine.progress import OnProgress
from rs_imagery import Raster, RasterStore, lacks_georeference
from rs_imagery.files.paths import AnyPath
from rs_imagery.raster.derived import in_colour

_ENLARGING = 0.8  # the rough share of the time that enlarging takes
_LARGEST_ZOOM = 8


@dataclass(frozen=True)
class StagedDetector(SceneDetector):
    """A detector with super-resolution before it, a background model after it, or both.

    `zoom` is how many times coarser the images are than the detector's training images. If it is
    None, it follows from the two resolutions, or else is judged from the images.
    """

    superres: SuperresModel | None = None
    zoom: float | None = None
    background: BackgroundModel | None = None
    judged_zoom: float | None = None

    @property
    def column_classes(self) -> Mapping[str, Sequence[str]]:
        """The background model's classes, for the column `background`."""
        return {"background": self.background.classes} if self.background else {}

    @property
    def stage_options(self) -> Mapping[str, Any]:
        """Whether images are enlarged, on which a calibration depends."""
        return {"--superres": self.superres and f"×{self.superres.scale}"}

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides an image's results, with a checksum for each further stage."""
        stages = [stage for stage in (self.superres, self.background) if stage]
        checksums = [checksum_of(stage.network, stage.settings.model_dump()) for stage in stages]
        return super().identity | {"zoom": self.zoom, "stages": checksums}

    def store(self) -> RasterStore:
        """Return a store for the images. A zoom stands in for any unknown resolution."""
        return self.scaling.store(warn=self.superres is None)

    def suited_to(self, images: Sequence[Path]) -> Self:
        """Return the detector with one zoom for all images, since many are easier to judge."""
        if self.superres is None:
            return self
        known, given = bool(self.settings.data.gsd), self.scaling.gsd
        unknown = [path for path in images if not known or (not given and lacks_georeference(path))]
        zoom = self.zoom
        if zoom is None and unknown:
            zoom, sure = surest_zoom(self, parts_of_files(unknown, self.store), self.superres.scale)
            doubt = " It found too little to be sure, so give --zoom if you know it." * (not sure)
            log.info(f"The detector does best on these images at --zoom {zoom}.{doubt}")
        if zoom and self.settings.data.scale * zoom <= 1:
            log.info(
                "At this zoom the images are fine enough for the detector, so none is enlarged."
            )
        return replace(self, judged_zoom=zoom)

    def search(self, rasters: Sequence[Raster], on_progress: OnProgress) -> list[Survey]:
        """Return each raster's detections, after enlarging it if it is too coarse."""
        if self.superres is None:
            return super().search(rasters, on_progress)

        def within(number: int) -> OnProgress:
            return lambda done: on_progress((number + done) / len(rasters))

        return [
            self._enlarged(self.superres, raster, within(n)) for n, raster in enumerate(rasters)
        ]

    def _enlarged(self, superres: SuperresModel, raster: Raster, on_window: OnProgress) -> Survey:
        times, raster = superres.scale, in_colour(raster)
        if self.zoom is None and raster.gsd and self.settings.data.gsd:
            scale = self.scaling.scale_for(raster)
        else:
            zoom = self.zoom or self.judged_zoom or surest_zoom(self, parts_of(raster), times)[0]
            scale = self.settings.data.scale * zoom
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
        """Return the detections with the columns `background` and `background_score`."""
        if self.background is None:
            return kept
        scores, labels = self.background.answers(
            self.background.around(in_colour(raster), kept.boxes)
        )
        columns = {"background": labels, "background_score": scores}
        return replace(kept, columns=kept.columns | columns)


class System(DetectionModel):
    """What `bayes_rcnn.load` returns: a `DetectionModel` with any of the other two stages.

    `save` writes the detector alone, because each stage is a file of its own.
    """

    detector: StagedDetector

    @property
    def superres(self) -> SuperresModel | None:
        """The model that enlarges coarse images, if there is one."""
        return self.detector.superres

    @property
    def background(self) -> BackgroundModel | None:
        """The model that names each object's surroundings, if there is one."""
        return self.detector.background


def with_stages(
    model: DetectionModel,
    superres: AnyPath | None,
    zoom: float | None,
    background: AnyPath | None,
    surroundings: int | None,
) -> System:
    """Return the model with the stages that are stored at these paths."""
    if zoom is not None and superres is None:
        raise UsageError("--zoom goes with --superres. Give a super-resolution model too.")
    if zoom is not None and not 1 <= zoom <= _LARGEST_ZOOM:
        raise UsageError(f"--zoom must be from 1 to {_LARGEST_ZOOM}.")
    if surroundings is not None and background is None:
        raise UsageError("--surroundings is for a background model. Give --background too.")
    if superres is not None and (bands := model.settings.data.channels) > 3:
        raise UsageError(
            f"--superres gives three bands, and this detector takes {bands}. Leave that out."
        )
    hardware = model.detector.hardware
    enlarger = None if superres is None else SuperresModel.load(superres, hardware, restore=True)
    classifier = None if background is None else BackgroundModel.load(background, hardware)
    if classifier and surroundings is not None:
        settings = changed(classifier.settings, {"predict.surroundings": surroundings})
        classifier = replace(classifier, settings=settings)
    staged = StagedDetector(
        **vars(model.detector), superres=enlarger, zoom=zoom, background=classifier
    )
    return System(**vars(replace(model, detector=staged)))
