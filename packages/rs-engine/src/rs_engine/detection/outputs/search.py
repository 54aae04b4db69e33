"""The one path from an image to its kept detections, which every way of predicting takes."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import shapely
import torch

from rs_boxes import Detections
from rs_engine.detection.confidence.estimates import image_uncertainty
from rs_engine.detection.confidence.familiarity import Floats
from rs_engine.detection.inference.appearance import Survey
from rs_engine.detection.outputs.unfamiliar import Judged, report
from rs_engine.detection.trained import TrainedDetector
from rs_engine.lifecycle.classes import labels_named
from rs_engine.loading.image_groups import map_in_groups
from rs_engine.messages import EVERY_RANK, log
from rs_engine.progress import OnProgress
from rs_imagery import AnyImage, Raster, RasterStore, area_in_pixels, read_areas
from rs_imagery.files.paths import AnyPath
from rs_imagery.raster.derived import cropped, window_around
from rs_imagery.results.interface import ImageResult, not_georeferenced

T = TypeVar("T")


class Findings(NamedTuple):
    """What was found in one image, whose raster is still open."""

    raster: Raster
    area: Any  # the shapely polygon that was searched, in pixels, or None for the whole image
    kept: ImageResult
    found: Detections  # all detections of the wanted classes, however weak
    survey: Survey
    cause: str  # why parts of it are unfamiliar, if any are
    probabilities: Floats  # of `found`, even where they are not given out, or else NaN

    @property
    def wanted_area(self) -> Any:
        """The polygon in which objects were wanted, which a mosaic's tiles also limit, or None."""
        return _shared(self.area, self.raster.area)

    def judged(self) -> Judged:
        """Return how familiar the image is."""
        return Judged(self.raster.name, self.kept.familiar, self.cause)


class Search:
    """A model, with what to look for and where. It takes the arguments of `model.predict`.

    Attributes:
        labels: The classes to keep, as positions in the model's.
        threshold: Which detections to keep.
        default_threshold: Whether the user gave neither a threshold nor a recall.
        aoi: The layers of the area of interest, or none to search whole images.
    """

    def __init__(
        self,
        model: TrainedDetector,
        threshold: float | None,
        recall: float | None = None,
        classes: str | Sequence[str] = (),
        aoi: AnyPath | None = None,
    ) -> None:
        if isinstance(classes, str) and classes not in model.classes:
            classes = [name.strip() for name in classes.split(",") if name.strip()]
        self.model, self.detector, self.recall = model, model.detector, recall
        names = classes if classes is not None and len(classes) else model.classes
        self.labels = labels_named(names, model.classes, "--classes")
        self.threshold = model.confidence.threshold(threshold, recall, self.labels)
        self.default_threshold = threshold is None and recall is None
        self.aoi = read_areas(Path(aoi)) if aoi else []
        if caution := model.confidence.caution():
            log.warning(caution)

    def store(self) -> RasterStore:
        """Return a store that opens images for this search."""
        (store := self.detector.store()).swept = self.aoi
        return store

    def look_over(self, images: Sequence[Path]) -> None:
        """Let the detector adapt to all the images before the first is searched."""
        self.detector = self.detector.suited_to(images)

    def each(self, images: Sequence[AnyImage], use: Callable[[AnyImage, Findings], T]) -> list[T]:
        """Return `use(image, findings)` for each image, in order. An unreadable image raises."""

        def open_image(image: AnyImage, store: RasterStore) -> list[Raster]:
            return [store.given(image)]

        def search(group: list[AnyImage], rasters: list[Raster], show: OnProgress) -> Iterator[T]:
            for image, findings in zip(group, self.run(rasters, show), strict=True):
                judged.append(findings.judged())
                yield use(image, findings)

        judged: list[Judged] = []
        paths = [Path(image) for image in images if isinstance(image, str | PathLike)]
        if len(paths) == len(images):
            self.look_over(paths)
        batching = self.store, self.detector.hardware.batch_pixels
        results = map_in_groups(images, "Predicting", open_image, search, *batching)
        report(judged, self.recall)
        return results

    def run(self, rasters: Sequence[Raster], on_progress: OnProgress) -> Iterator[Findings]:
        """Yield each raster's findings. The windows of all the rasters share the batches."""
        areas = [self._area_in(raster) for raster in rasters]
        parts, starts = zip(*map(self._part_to_search, rasters, areas), strict=True)
        detections = self.detector.detect_each(parts, on_progress)
        for raster, area, start, found in zip(rasters, areas, starts, detections, strict=True):
            yield self._findings(raster, area, found.moved(*start))

    def _findings(self, raster: Raster, area: Any, survey: Survey) -> Findings:
        """Return a raster's findings, by filtering, calibrating and counting its detections."""
        model, confidence = self.model, self.model.confidence
        verdict = None if area is not None and area.is_empty else confidence.judge(survey, area)
        wanted = survey[torch.isin(survey.labels, torch.tensor(self.labels))]
        found, counts = (
            confidence.annotate(wanted, raster, verdict),
            confidence.counts(wanted, verdict),
        )
        names = {model.classes[label] for label in self.labels}
        kept = ImageResult(
            **vars(self.detector.describe(raster, found[self.threshold.keeps(found)])),
            classes=model.classes,
            size=(raster.width, raster.height),
            path=raster.path,
            georeference=raster.georeference,
            counts={name: n for name, n in counts.items() if name in names},
            familiar=verdict.share if verdict else None,
            unfamiliar=verdict.unfamiliar.round(1).tolist() if verdict else [],
            uncertainty=image_uncertainty(found),
            column_classes=self.detector.column_classes,
            points=model.settings.data.points,
        )
        cause = verdict.cause if verdict else ""
        return Findings(raster, area, kept, found, survey, cause, confidence.probabilities(wanted))

    def _area_in(self, raster: Raster) -> Any:
        """Return the part of the area of interest that lies on the raster, in its pixels."""
        if not self.aoi:
            return None
        if raster.georeference is None:
            raise not_georeferenced(raster.name, "leave out --aoi")
        area = area_in_pixels(self.aoi, raster.georeference) & shapely.box(*raster.extent())
        if area.is_empty:
            log.info(f"{raster.name} lies outside the area of interest.", extra=EVERY_RANK)
        return area

    def _part_to_search(self, raster: Raster, area: Any) -> tuple[Raster, tuple[int, int]]:
        """Return the raster around the area, with room for objects on its edge, and its corner."""
        if area is None:
            return raster, (0, 0)
        predict, scale = self.model.settings.predict, self.detector.scaling.scale_for(raster)
        room = round(predict.overlap * 2 ** (predict.scales - 1) / scale)
        around = shapely.Point(0, 0) if area.is_empty else area
        window = window_around(around, room, raster.extent())
        return cropped(raster, window, _shared(area, raster.area)), (window.x, window.y)


def _shared(first: Any, second: Any) -> Any:
    """Return the intersection of two areas, of which None is everywhere."""
    return first if second is None else second if first is None else first & second
