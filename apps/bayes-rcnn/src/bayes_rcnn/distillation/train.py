"""A distillation run: from unlabelled images to MRENet weights that `train --init` starts from."""

from collections.abc import Sequence
from pathlib import Path

import torch

from bayes_rcnn.distillation.settings import DEFAULTS, PairSettings
from bayes_rcnn.distillation.task import DistilTask
from bayes_rcnn.unlabelled import open_unlabelled
from rs_backbones import Distiller, TimmPyramid
from rs_engine.config.overrides import layered
from rs_engine.config.settings import Changes
from rs_engine.errors import building
from rs_engine.lifecycle.results import Metrics
from rs_engine.lifecycle.start import RunOptions, start_run
from rs_imagery import RasterStore, find_images


def train(sources: Sequence[Path], options: RunOptions, named: Changes) -> tuple[Path, Metrics]:
    """Distil on the images in `sources`. Return the run's folder and its metrics."""
    settings = layered(DEFAULTS, layers := options.layers(named))
    images, name = find_images(sources, distinct_names=False), settings.model.student
    started = start_run(options, f"{name}-distilled", settings, layers)
    with started as (launch, settings), RasterStore() as store:
        torch.manual_seed(settings.train.seed)
        distiller = _distiller(settings.model, fetch_weights=not launch.resume)
        data = open_unlabelled(images, store, launch)
        val = [scene.open(store) for scene in data.val]
        task = DistilTask(distiller, data.train, val, settings, launch.hardware, data.learned)
        title = f"{settings.model.student}, distilled from {settings.model.teacher}"
        return launch.folder, launch.run(task, settings, title, data.notes, **data.recipe)


def _distiller(pair: PairSettings, fetch_weights: bool) -> Distiller:
    with building("--teacher", "model.teacher_weights", "choose another --teacher"):
        weights = fetch_weights and (pair.teacher_weights or True)
        teacher = TimmPyramid(
            pair.teacher, pretrained=weights, frozen_stages=0, allow_offset=not fetch_weights
        )
    return Distiller(TimmPyramid(pair.student, pretrained=False, frozen_stages=0), teacher)
