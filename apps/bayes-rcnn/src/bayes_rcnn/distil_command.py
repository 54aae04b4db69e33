"""`distil`: from unlabelled images to MRENet weights that `train --init` starts from."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from bayes_rcnn.distil_task import DistilSettings, DistilTask, PairSettings, WindowSettings
from rs_backbones import Distiller, TimmPyramid, WeightsUnavailableError
from rs_engine.console import say, track
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.model_file import MODEL_FILE
from rs_engine.optimisation import TrainSettings
from rs_engine.run import REPORT_FILE, choose_folder, run
from rs_imagery import RasterStore, find_images

DEFAULTS = DistilSettings(
    data=WindowSettings(),
    train=TrainSettings(
        minutes=15,
        batch=8,
        optimiser="muon",
        learning_rate=0.004,
        weight_decay=0.05,
        clip_norm=10,
        warmup_steps=60,
        warmup_from=0.02,
    ),
    model=PairSettings(),
)
_HOLD_OUT_EVERY = 20


def distil(
    sources: Sequence[Path],
    out: Path | None,
    settings: DistilSettings,
    hardware: Hardware,
    overwrite: bool = False,
) -> None:
    images = find_images(sources, distinct_names=False)
    folder = choose_folder(out, f"{settings.model.student}-distilled", overwrite)
    torch.manual_seed(settings.train.seed)
    distiller = _distiller(settings.model)
    with RasterStore() as store:
        rasters = [store.open(path) for path in track(images, "Reading images")]
        train = [raster for n, raster in enumerate(rasters, 1) if n % _HOLD_OUT_EVERY]
        val = rasters[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]
        note = f"Images: {len(train)} to learn from, and {len(val)} held out."
        if not val:
            note = f"Images: {len(train)}. That is too few to hold any out, so scores will be high."
        say(note)
        task = DistilTask(distiller, train, val or train, settings, hardware)
        title = f"{settings.model.student}, distilled from {settings.model.teacher}"
        metrics = run(task, folder, settings, settings.train, hardware, title, [note])
    shares = ", ".join(f"{name} {s:.2f}" for name, s in metrics["explained_variance"].items())
    print(f"Share of the teacher's variance explained: {shares}")
    print(f"Model:  {folder / MODEL_FILE}\nReport: {folder / REPORT_FILE}")
    print(f"Next:   bayes-rcnn train DATA --init {shlex.quote(str(folder))}")


def _distiller(pair: PairSettings) -> Distiller:
    try:
        teacher = TimmPyramid(
            pair.teacher, pretrained=pair.teacher_weights or True, frozen_stages=0
        )
    except ValueError as error:
        raise UsageError(f"--teacher: {error}.") from None
    except WeightsUnavailableError as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. Choose another --teacher, or give a local file with "
            "--set model.teacher_weights=FILE."
        ) from None
    return Distiller(TimmPyramid(pair.student, pretrained=False, frozen_stages=0), teacher)
