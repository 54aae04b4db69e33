"""The model that `load` returns, with a method for everything that can be done with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from rs_boxes import Detections
from rs_engine.detection.confidence.estimates import Count
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.evaluation.calibrating import (
    calibrate,
    calibration_files,
    store_calibration,
)
from rs_engine.detection.evaluation.scoring import choose_labelled, evaluate
from rs_engine.detection.trained import TrainedDetector
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_engine.progress import showing_progress
from rs_imagery import AnyImage


@dataclass(frozen=True, repr=False)
class DetectionModel(TrainedDetector):
    """A trained detector that predicts, counts, is scored and is calibrated.

    Every method that reads images takes `gsd`, their resolution in metres a pixel, in place of
    what their georeferencing says, and `bands`, the one or three bands to read, counted from 1.

    Attributes:
        calibration_metrics: After `calibrate`, how well the new calibration holds on its images.
    """

    calibration_metrics: Metrics | None = None

    def predict(
        self,
        image: AnyImage,
        threshold: float | None = None,
        gsd: float | None = None,
        *,
        recall: float | None = None,
        bands: Sequence[int] | None = None,
    ) -> Detections:
        """Return the objects that score at least `threshold`, best first."""
        least, detector = (
            self.confidence.threshold(threshold, recall),
            self.detector.reading(gsd, bands),
        )
        with detector.store() as store:
            raster = store.given(image)
            if raster.rendering.note:
                log.info(f"{raster.name}: {raster.rendering.note}")
            if caution := self.confidence.caution():
                log.warning(caution)
            found = self.confidence.annotate(detector.detect(raster), raster)
            return detector.describe(raster, found[found.scores >= least])

    def count(
        self, image: AnyImage, gsd: float | None = None, *, bands: Sequence[int] | None = None
    ) -> dict[str, Count]:
        """Return each class's `expected` count, with a 90 % interval from `low` to `high`."""
        self.confidence.require("Counting")
        detector = self.detector.reading(gsd, bands)
        with detector.store() as store:
            if caution := self.confidence.caution():
                log.warning(caution)
            return self.confidence.counts(detector.detect(store.given(image)))

    def evaluate(
        self,
        data: AnyDataset,
        split: str | None = None,
        *,
        threshold: float | None = None,
        out: str | PathLike[str] | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        progress: bool = True,
        **label_options: Any,
    ) -> Metrics:
        """Return the model's scores on a dataset, as the command `eval` does.

        Images that the model was trained on are left out, unless `split` is `train` or `all`.

        Args:
            data: A dataset's folder or label file, or what `open_dataset` returned.
            split: The split to score. The default is `val`, or else `test`.
            threshold: The lowest score that counts in `failures`. The default is the model's.
            out: A folder in which to write a map layer of hits, false alarms and misses.
            progress: Show a progress bar, if there is a terminal or a notebook to show it in.
            **label_options: `labels`, `areas`, `class_field` and `outlines`, as in `open_dataset`.
                By default, those that the model was trained with are used where they fit.

        Returns:
            The scores, such as `map50`, `map75`, and each class's under `classes`.
        """
        model, least = self._reading(gsd, bands), self.confidence.threshold(threshold)
        with showing_progress(progress):
            labelled = choose_labelled(model, data, split, LabelOptions(**label_options))
            return evaluate(model, labelled, least, Path(out) if out else None)

    def calibrate(
        self,
        data: AnyDataset,
        split: str | None = None,
        *,
        out: str | PathLike[str] | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        progress: bool = True,
        **label_options: Any,
    ) -> Self:
        """Return a new model, whose probabilities and error bars are fitted to a dataset.

        This model stays as it is, and no file is written unless you give `out` or call `save`.
        `out` gets a copy of this model's file in which only the calibration is new. It may be
        that file itself, and the earlier one is then kept beside it. The other arguments are
        those of `evaluate`.
        """
        model, files = self._reading(gsd, bands), calibration_files(self, out) if out else None
        with showing_progress(progress):
            options = LabelOptions(**label_options)
            labelled = choose_labelled(model, data, split, options, training_too=False)
            calibration, metrics = calibrate(model, labelled)
        if files:
            store_calibration(*files, calibration, self.calibration)
        return replace(self, calibration=calibration, calibration_metrics=metrics)

    def __repr__(self) -> str:
        boxes = "upright" if self.network.upright else "oriented"
        state = "calibrated" if self.calibration else "not calibrated"
        return f"<{self.kind} model of {', '.join(self.classes)}: {boxes} boxes, {state}>"

    def _reading(self, gsd: float | None, bands: Sequence[int] | None) -> Self:
        return replace(self, detector=self.detector.reading(gsd, bands))
