"""The functions that each detection app offers, such as `fgaa.train`.

Each is what the command of the same name runs. Each imports its work only when it is called, so
importing an app is quick, and a function that needs no network loads no model library.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rs_engine.errors import UsageError, checked_options
from rs_engine.lifecycle.results import Metrics, Run
from rs_engine.messages import log
from rs_imagery.files.paths import AnyPath

if TYPE_CHECKING:
    from rs_engine.config.settings import Changes
    from rs_engine.detection.app import DetectionApp
    from rs_engine.detection.data.inspection import Inspection
    from rs_engine.detection.data.opening import AnyDataset, OpenDataset
    from rs_engine.detection.model import DetectionModel
    from rs_engine.detection.network import MakeModule
    from rs_imagery import Dataset


@dataclass(frozen=True)
class AppFunctions:
    """The functions that need an app's presets and networks. `app` imports and returns those."""

    app: Callable[[], DetectionApp[Any]]

    def train(
        self,
        data: AnyDataset | Sequence[AnyDataset] | None = None,
        *,
        preset: str | None = None,
        init: AnyPath | None = None,
        backbone: MakeModule | None = None,
        neck: MakeModule | None = None,
        bands: Sequence[int] | None = None,
        gsd: float | None = None,
        labels: str | None = None,
        areas: AnyPath | None = None,
        class_field: str | None = None,
        outlines: bool = False,
        point_size: str | None = None,
        **run_options: Any,
    ) -> Run[DetectionModel]:
        """Train a detector, score and calibrate it on held-out images, and write a report.

        `labels`, `areas`, `class_field`, `outlines` and `point_size` are as in `open_dataset`.

        Args:
            data: A dataset's folder or label file, or what `open_dataset` returned, or a list of
                these. The options about labels apply to the first. Without any data, the run
                trains briefly on synthetic scenes.
            preset: `fast`, `small` (the default), `large` for a GPU, or `paper`.
            init: A model file, a run or its folder, to start from. Its classes are kept.
            backbone: Your own backbone's class. It is called with no arguments.
            neck: Your own neck's class. It is called with the backbone's channels and strides.
            bands: The bands to read, counted from 1, with red, green and blue first. The default
                is all but an alpha band.
            gsd: The images' resolution in metres a pixel, in place of what the files say.
            **run_options: `minutes`, `steps`, `epochs`, `out`, `settings`, `config`, `seed`,
                `resume`, `overwrite`, `tensorboard`, `device`, `devices`, `precision` and
                `progress`. The Python reference explains each, under `RunOptions`.

        Returns:
            The run, with its `model`, `metrics` and `folder`.
        """
        from rs_engine.config.pixels import checked_bands
        from rs_engine.detection.data.opening import LabelOptions, options_of
        from rs_engine.detection.inference.scaling import check_gsd
        from rs_engine.detection.training.request import make_request
        from rs_engine.detection.training.train import train
        from rs_engine.lifecycle.start import RunOptions

        check_gsd(gsd)
        run, modules = (
            checked_options(RunOptions(), run_options),
            _given(backbone=backbone, neck=neck),
        )
        if isinstance(data, list | tuple) and not data:
            raise UsageError("The list of datasets is empty. Give at least one.")
        datasets: Any = data if isinstance(data, list | tuple) else [] if data is None else [data]
        named = options_of(datasets[0] if datasets else None).as_settings() | {
            "data.bands": checked_bands(bands, any_count=True)
        }
        labelling = LabelOptions(labels, areas, class_field, outlines, point_size)
        layers = run.layers(named | labelling.as_settings())
        request = make_request(self.app(), preset, layers, init, modules, demo=data is None)
        folder, metrics = train(replace(request, gsd=gsd), datasets, run)
        return Run(folder, metrics, self.load(folder, run.device, run.precision, **modules))

    def load(
        self,
        path: AnyPath,
        device: str = "auto",
        precision: str = "auto",
        *,
        tta: bool = False,
        runtime: str = "torch",
        settings: Changes | None = None,
        backbone: MakeModule | None = None,
        neck: MakeModule | None = None,
    ) -> DetectionModel:
        """Return the model in a model file or a run folder. Nothing is downloaded.

        Args:
            path: A `.safetensors` file, or the folder of the run that made it.
            device: `auto`, or any of torch's names, such as `cpu`, `cuda:1` or `mps`.
            precision: `auto`, `float32`, `bfloat16` or `float16`.
            tta: Search each window in all eight flips and quarter turns, and fuse the boxes. That
                is more exact, and takes eight times the work.
            runtime: `torch`, or `openvino`, which is faster on a CPU and needs that extra.
            settings: Changes to how it predicts, as in `{"predict.window": 512}`.
            backbone: The class of your own backbone, if it was trained with one.
            neck: The class of your own neck, if it was trained with one.
        """
        from rs_engine.choices import Runtime
        from rs_engine.config.overrides import as_changes
        from rs_engine.errors import UsageError
        from rs_engine.hardware import Hardware

        modules = _given(backbone=backbone, neck=neck)
        changes = {**as_changes(settings), **({"predict.tta": True} if tta else {})}
        if runtime not in [*Runtime]:
            raise UsageError(f"There is no runtime {runtime!r}. Choose {' or '.join(Runtime)}.")
        compiled = runtime == Runtime.OPENVINO
        hardware = Hardware.choose("cpu" if compiled and device == "auto" else device, precision)
        return self.app().load(path, hardware, changes, modules, compiled)

    def doctor(self, device: str = "auto", precision: str = "auto") -> dict[str, Any]:
        """Check that a device computes as the CPU does, and measure its speed.

        Returns what `doctor --json` prints. Its key `passed` says whether all is well.
        """
        from rs_engine.detection.doctor import examine
        from rs_engine.hardware import Hardware

        return examine(self.app(), Hardware.choose(device, precision))


def open_dataset(
    path: AnyPath,
    *,
    labels: str | None = None,
    areas: AnyPath | None = None,
    class_field: str | None = None,
    outlines: bool = False,
    point_size: str | None = None,
) -> OpenDataset:
    """Return the labelled dataset in a folder or a label file, in whichever format it has.

    The first fault in a label file raises `DataError`. `inspect` lists all of them.

    Args:
        path: The dataset's folder, or one of its label files.
        labels: Which labels to read, where there are several sets. It is a format's name, or a
            part of the name of a folder, a file or a layer.
        areas: A map layer of the areas that were labelled. Only those are used.
        class_field: The field of a map layer that holds the class names.
        outlines: Fit oriented boxes to COCO's polygons and masks.
        point_size: For labels that are points, the width of a typical object, such as `"4m"` or
            `"12px"`. A detection within that distance of a point is right.
    """
    from rs_engine.detection.data.opening import LabelOptions

    return LabelOptions(labels, areas, class_field, outlines, point_size).read(path)


def inspect(
    data: AnyDataset,
    *,
    out: AnyPath | None = None,
    bands: Sequence[int] | None = None,
    images: bool = True,
    progress: bool = True,
    **label_options: Any,
) -> Inspection:
    """Return what a dataset's files hold, and every problem that training would meet.

    It reads the files anew, so it does not see changes that you made to an open dataset.

    Args:
        data: A dataset's folder or label file, or what `open_dataset` returned.
        out: An HTML file to write, with pictures of the labels on their images.
        bands: The bands to read, counted from 1.
        images: Read every image through, to find damaged ones.
        progress: Show progress bars, if there is a terminal or a notebook to show them in.
        **label_options: `labels`, `areas` and the other options of `open_dataset`.
    """
    from rs_engine.config.pixels import checked_bands
    from rs_engine.detection.data.inspection import inspect_dataset
    from rs_engine.detection.data.opening import options_of, root_of
    from rs_engine.progress import showing_progress

    options = checked_options(options_of(data), label_options)
    with showing_progress(progress):
        return inspect_dataset(
            root_of(data), options, checked_bands(bands, any_count=True), images, _path(out)
        )


def convert(
    data: AnyDataset,
    out: AnyPath,
    format: str,
    *,
    bands: Sequence[int] | None = None,
    **label_options: Any,
) -> Dataset:
    """Write a dataset in another format, with copies of its images.

    Returns the dataset as it was read. To get the new one, give `out` to `open_dataset`.

    Args:
        data: A dataset's folder or label file, or what `open_dataset` returned.
        out: A new folder.
        format: The format to write, which is `dota`, `yolo`, `coco`, `cvat` or `anylabeling`.
        bands: The one or three bands to copy, counted from 1.
        **label_options: `labels`, `areas` and the other options of `open_dataset`.
    """
    from rs_engine.config.pixels import checked_bands
    from rs_engine.detection.data.opening import LabelOptions
    from rs_imagery import write_dataset

    dataset = checked_options(LabelOptions(), label_options).open(
        data, images=False, across_tiles=False
    )
    for note in (
        *dataset.notes,
        *write_dataset(dataset, Path(out), format, checked_bands(bands, any_count=True)),
    ):
        log.info(note)
    return dataset


def score(
    predictions: AnyPath,
    data: AnyDataset,
    split: str | None = None,
    *,
    threshold: float | None = None,
    **label_options: Any,
) -> Metrics:
    """Return the scores of existing results, by the DOTA devkit's rules. It needs no images.

    Args:
        predictions: A folder or zip of `Task1_<class>.txt` files.
        data: A dataset or its label folder, or what `open_dataset` returned.
        split: The split to score. The default is `val`, or else `test`.
        threshold: The lowest score at which hits, misses and false alarms are counted. The
            default is 0.5.
        **label_options: `labels`, `areas` and the other options of `open_dataset`.
    """
    from rs_engine.detection.data.opening import LabelOptions
    from rs_engine.detection.evaluation.result_files import score_files

    truth = checked_options(LabelOptions(), label_options).open(data, images=False)
    return score_files(Path(predictions), truth, split, threshold)


def audit(
    found: AnyPath,
    *,
    tiles: int | None = None,
    seed: int | None = None,
    checked: AnyDataset | None = None,
    progress: bool = True,
    **label_options: Any,
) -> Metrics:
    """Draw a random sample of tiles from a folder of results, or count from the checked sample.

    Without `checked`, this writes `audit.html` into the folder, and returns its path as `page`.
    With it, this writes nothing. It returns `classes`, with each class's `estimate` and its 90 %
    interval from `low` to `high`, and the model's `precision` and `recall` on these images.

    Args:
        found: The folder that `predict_to_folder` wrote.
        tiles: How many tiles to draw. The default is 40, or the number in the page's file.
        seed: Fixes which tiles are drawn. The default is 0, or the seed in the page's file.
        checked: The file that the page saved, or any dataset whose labels cover the tiles.
        progress: Show a progress bar, if there is a terminal or a notebook to show it in.
        **label_options: `labels`, `areas` and the other options of `open_dataset`.
    """
    from rs_engine.detection.data.opening import LabelOptions
    from rs_engine.detection.outputs.audit import audit
    from rs_engine.progress import showing_progress

    options = checked_options(LabelOptions(), label_options)
    with showing_progress(progress):
        return audit(Path(found), tiles, seed, checked, options)


def _given(**modules: MakeModule | None) -> dict[str, Any]:
    return {role: make for role, make in modules.items() if make is not None}


def _path(path: AnyPath | None) -> Path | None:
    return Path(path) if path else None
