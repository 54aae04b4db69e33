"""`distil`: from unlabelled images to MRENet weights that `train --init` starts from."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from bayes_rcnn.distil.settings import DEFAULTS, PairSettings
from bayes_rcnn.distil.task import DistilTask
from bayes_rcnn.unlabelled import open_unlabelled
from rs_backbones import Distiller, TimmPyramid
from rs_engine.cli.options import Training
from rs_engine.cli.printing import print_lines
from rs_engine.config.settings import Changes, layered
from rs_engine.errors import building
from rs_engine.lifecycle.hold_out import RecordedTask, print_outcome
from rs_engine.lifecycle.start import begin
from rs_engine.messages import log
from rs_engine.run import print_places
from rs_imagery import RasterStore, find_images


def distil(sources: Sequence[Path], training: Training, named: Changes) -> None:
    settings = layered(DEFAULTS, layers := training.layers(named))
    images, name = find_images(sources, distinct_names=False), settings.model.student
    with begin(training, f"{name}-distilled", settings, layers) as (launch, settings):
        torch.manual_seed(settings.train.seed)
        distiller = _distiller(settings.model, fetch_weights=not launch.resume)
        with RasterStore() as store:
            data = open_unlabelled(images, store, launch)
            log.info("\n".join(data.notes))
            val = [scene.open(store) for scene in data.val]
            task = DistilTask(distiller, data.train, val, settings, launch.hardware)
            recorded = RecordedTask(task, data.fields["learned"], bool(val), ["explained_variance"])
            title = f"{settings.model.student}, distilled from {settings.model.teacher}"
            metrics = launch.run(
                recorded, settings, title, data.notes, data=data.inputs, model=data.fields
            )
        print_outcome(metrics, _print_shares)
        print_places(launch.folder)
        print_lines(f"Next:   bayes-rcnn train DATA --init {shlex.quote(str(launch.folder))}")


def _print_shares(metrics: Mapping[str, Any]) -> None:
    shares = ", ".join(f"{name} {s:.2f}" for name, s in metrics["explained_variance"].items())
    print_lines(f"Share of the teacher's variance explained: {shares}")


def _distiller(pair: PairSettings, fetch_weights: bool) -> Distiller:
    with building("--teacher", "model.teacher_weights", "choose another --teacher"):
        weights = fetch_weights and (pair.teacher_weights or True)
        teacher = TimmPyramid(
            pair.teacher, pretrained=weights, frozen_stages=0, allow_offset=not fetch_weights
        )
    return Distiller(TimmPyramid(pair.student, pretrained=False, frozen_stages=0), teacher)
