"""The model that `load` returns, with a method for everything that can be done with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, overload

from rs_engine.detection.confidence.estimates import Count
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.evaluation.calibrating import calibrate
from rs_engine.detection.evaluation.scoring import choose_labelled, evaluate
from rs_engine.detection.inference.export import export
from rs_engine.detection.outputs.options import FolderOptions
from rs_engine.detection.outputs.prediction import Prediction, predict
from rs_engine.detection.outputs.search import Search
from rs_engine.detection.outputs.to_folder import FolderSummary, predict_to_folder
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import checked_options
from rs_engine.lifecycle.results import Metrics
from rs_engine.progress import showing_progress
from rs_imagery import AnyImage
from rs_imagery.files.paths import AnyPath, as_paths

ImageList = list[Any] | tuple[AnyImage, ...] | Iterator[AnyImage]


class _PredictOptions(TypedDict, total=False):
    """The keyword arguments of `predict`, for its overloads."""

    recall: float | None
    bands: Sequence[int] | None
    classes: str | Sequence[str]
    aoi: AnyPath | None
    progress: bool


@dataclass(frozen=True, repr=False)
class DetectionModel(TrainedDetector):
    """A trained detector that predicts, counts, is scored and is calibrated.

    Every method that reads images takes `gsd`, their resolution in metres a pixel, in place of
    what their georeferencing says, and `bands`, the bands to read, counted from 1.

    Attributes:
        classes (tuple[str, ...]): The class names. A detection's label is a position in these.
        file (Path | None): The file that the model was loaded from, if any.
        calibration_metrics: After `calibrate`, how well the new calibration holds on its images.
    """

    calibration_metrics: Metrics | None = None

    @overload
    def predict(
        self,
        image: AnyImage,
        threshold: float | None = ...,
        gsd: float | None = ...,
        **options: Unpack[_PredictOptions],
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        image: ImageList,
        threshold: float | None = ...,
        gsd: float | None = ...,
        **options: Unpack[_PredictOptions],
    ) -> list[Prediction]: ...

    def predict(
        self,
        image: AnyImage | ImageList,
        threshold: float | None = None,
        gsd: float | None = None,
        *,
        recall: float | None = None,
        bands: Sequence[int] | None = None,
        classes: str | Sequence[str] = (),
        aoi: AnyPath | None = None,
        progress: bool = True,
    ) -> Prediction | list[Prediction]:
        """Return the objects in an image, best first, or a list of such results for several images.

        Args:
            image: A path, a Pillow image, an array, a tensor or an open rasterio dataset. Several
                images are a list or tuple of these, a folder, or a batch (B, bands, H, W) with
                B over 1. They share the network's batches, which is faster on a GPU.
            threshold: The lowest score to keep. By default a calibrated model decides by
                probability, and any other keeps scores from 0.5.
            recall: Choose the threshold so that this share of the objects is found.
            gsd: The image's resolution in metres a pixel, in place of what its file says.
            bands: The bands to read, counted from 1.
            classes: The names of the classes to keep. The default is all of them.
            aoi: A map layer of the area to search. The images must be georeferenced.
            progress: Show a progress bar, if there is a terminal or a notebook to show it in.
        """
        search = Search(self._reading(gsd, bands), threshold, recall, classes, aoi)
        with showing_progress(progress):
            return predict(search, image)

    def predict_to_folder(
        self,
        images: AnyPath | Iterable[AnyPath],
        out: AnyPath,
        *,
        formats: str | Iterable[str] = (),
        threshold: float | None = None,
        recall: float | None = None,
        classes: str | Sequence[str] = (),
        aoi: AnyPath | None = None,
        mosaic: bool = False,
        zones: AnyPath | None = None,
        pictures: bool = True,
        overwrite: bool = False,
        coco_labels: AnyPath | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        progress: bool = True,
    ) -> FolderSummary:
        """Add images' results to a folder, as the command `predict` does, and return a summary.

        Images that the folder already has results for are skipped. If some images cannot be read,
        the others are written, and then a `DataError` names those. Its `summary` says what was
        done. The arguments that are not listed here are those of `predict`.

        Args:
            images: Image files, or folders of them.
            out: The folder of results.
            formats: Any of `json`, `geojson`, `gpkg`, `shp`, `parquet`, `csv`, `anylabeling`,
                `dota` and `coco`. The default is `json`, and `geojson` too if there is a map.
            mosaic: Search the georeferenced images as one scene, so each object is found once.
            zones: A map layer of polygons, in each of which the objects are counted.
            pictures: Draw each image's detections, and write the review page.
            overwrite: Remove all of the folder's earlier results.
            coco_labels: The label file whose ids the COCO results use.
        """
        search = Search(self._reading(gsd, bands), threshold, recall, classes, aoi)
        options = FolderOptions(formats, pictures, overwrite, coco_labels, mosaic, zones)
        with showing_progress(progress):
            return predict_to_folder(search, as_paths(images), Path(out), options)

    def count(
        self,
        image: AnyImage,
        gsd: float | None = None,
        *,
        bands: Sequence[int] | None = None,
        aoi: AnyPath | None = None,
        progress: bool = True,
    ) -> dict[str, Count]:
        """Return each class's `expected` count, with a 90 % interval from `low` to `high`.

        The model must be calibrated. For several images, read `counts` in what `predict` returns.
        """
        self.confidence.require("Counting")
        # Counts come from all detections, so the highest threshold only saves describing them.
        search = Search(self._reading(gsd, bands), threshold=1, aoi=aoi)
        with showing_progress(progress):
            return dict(search.each([image], lambda _, findings: findings.kept.counts)[0])

    def evaluate(
        self,
        data: AnyDataset,
        split: str | None = None,
        *,
        threshold: float | None = None,
        out: AnyPath | None = None,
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
            threshold: The lowest score at which hits, misses and false alarms are counted. The
                default is the one that `predict` uses.
            out: A folder in which to list likely label errors. For georeferenced images, it also
                gets a map layer of hits, false alarms and misses.
            progress: Show a progress bar, if there is a terminal or a notebook to show it in.
            **label_options: `labels`, `areas` and the other options of `open_dataset`.
                By default, those that the model was trained with are used where they fit.

        Returns:
            The scores, such as `map50`, `map75`, and each class's under `classes`.
        """
        model, least = self._reading(gsd, bands), self.confidence.threshold(threshold)
        with showing_progress(progress):
            labelled = choose_labelled(
                model, data, split, checked_options(LabelOptions(), label_options)
            )
            return evaluate(model, labelled, least, Path(out) if out else None)

    def calibrate(
        self,
        data: AnyDataset,
        split: str | None = None,
        *,
        out: AnyPath | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        progress: bool = True,
        **label_options: Any,
    ) -> Self:
        """Return a new model, whose probabilities and error bars are fitted to a dataset.

        This model stays as it is, and no file is written unless you give `out` or call `save`.
        `out` is the file to write, in which only the calibration is new. If it is this model's
        own file, the old one is kept beside it as `model.before-calibration-1.safetensors`. The
        other arguments are those of `evaluate`.
        """
        model, options = self._reading(gsd, bands), checked_options(LabelOptions(), label_options)
        with showing_progress(progress):
            calibration, metrics, file = calibrate(model, data, split, options, out)
        return replace(self, calibration=calibration, calibration_metrics=metrics, file=file)

    def export(self, path: AnyPath, *, size: int | None = None, overwrite: bool = False) -> Path:
        """Write the detector as an ONNX file, with X-AnyLabeling's YAML beside it, and return it.

        The file is first run on sample windows, and is not written if it differs from the model.

        Args:
            path: The file's name, which ends in `.onnx`.
            size: The side of its square input, in pixels at the training images' resolution. The
                default gives the network a window as large as those of `predict`.
            overwrite: Replace a file that `export` did not write, or that has been changed.
        """
        threshold = self.confidence.threshold().score
        return export(self.detector, self.classes, threshold, Path(path), size, overwrite)

    def __repr__(self) -> str:
        boxes = "upright" if self.network.upright else "oriented"
        state = "calibrated" if self.calibration else "not calibrated"
        return f"<{self.kind} model of {', '.join(self.classes)}: {boxes} boxes, {state}>"

    def _reading(self, gsd: float | None, bands: Sequence[int] | None) -> Self:
        return replace(self, detector=self.detector.reading(gsd, bands))
