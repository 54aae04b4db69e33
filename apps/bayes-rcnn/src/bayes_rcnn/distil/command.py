"""`distil`: from unlabelled images to MRENet weights that `train --init` starts from."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from bayes_rcnn.distil.settings import DEFAULTS, PairSettings
from bayes_rcnn.distil.task import DistilTask
from bayes_rcnn.unlabelled import open_unlabelled
from rs_backbones import Distiller, TimmPyramid
from rs_engine.console import say
from rs_engine.errors import building
from rs_engine.launch import begin
from rs_engine.options import Training
from rs_engine.run import print_places
from rs_engine.settings import Changes, layered
from rs_imagery import RasterStore, find_images, fingerprints


def distil(sources: Sequence[Path], training: Training, named: Changes) -> None:
    settings = layered(DEFAULTS, layers := training.layers(named))
    images, name = find_images(sources, distinct_names=False), settings.model.student
    with begin(training, f"{name}-distilled", settings, layers) as (launch, settings):
        torch.manual_seed(settings.train.seed)
        distiller = _distiller(settings.model, fetch_weights=not launch.resume)
        with RasterStore() as store:
            train, val, note = open_unlabelled(images, store)
            say(note)
            task = DistilTask(distiller, train, val, settings, launch.hardware)
            title = f"{settings.model.student}, distilled from {settings.model.teacher}"
            metrics = launch.run(task, settings, title, [note], data=fingerprints(images))
        shares = ", ".join(f"{name} {s:.2f}" for name, s in metrics["explained_variance"].items())
        print(f"Share of the teacher's variance explained: {shares}")
        print_places(launch.folder)
        print(f"Next:   bayes-rcnn train DATA --init {shlex.quote(str(launch.folder))}")


def _distiller(pair: PairSettings, fetch_weights: bool) -> Distiller:
    with building("--teacher", "model.teacher_weights", "choose another --teacher"):
        weights = fetch_weights and (pair.teacher_weights or True)
        teacher = TimmPyramid(
            pair.teacher, pretrained=weights, frozen_stages=0, allow_offset=not fetch_weights
        )
    return Distiller(TimmPyramid(pair.student, pretrained=False, frozen_stages=0), teacher)
