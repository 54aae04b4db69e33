"""A super-resolution run: from sharp images to a trained model."""

from collections.abc import Sequence
from pathlib import Path

import torch

from bayes_rcnn.superres.model import SuperresModel, build
from bayes_rcnn.superres.settings import DEFAULTS
from bayes_rcnn.superres.task import SCORED_SIDE, SuperresTask
from bayes_rcnn.unlabelled import open_unlabelled
from rs_engine.config.overrides import layered
from rs_engine.config.settings import Changes
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data, shortened_for_demo
from rs_engine.lifecycle.results import Run
from rs_engine.lifecycle.start import RunOptions, start_run
from rs_imagery import (
    RasterStore,
    find_sharp_images,
    write_demo_dataset,
)


def train(sources: Sequence[Path], options: RunOptions, named: Changes) -> Run[SuperresModel]:
    """Train on the images in `sources`, or on demo scenes if there are none."""
    layers = options.layers(named)
    settings = layered(DEFAULTS if sources else shortened_for_demo(DEFAULTS), layers)
    started = start_run(options, f"superres-x{settings.model.scale}", settings, layers)
    with started as (launch, settings), RasterStore(spill=True) as store:
        images, notes = find_sharp_images(sources or [demo_data(launch.folder, write_demo_dataset)])
        data = open_unlabelled(list(images), store, launch, SCORED_SIDE)
        notes += [DEMO_NOTE] * (not sources) + data.notes
        torch.manual_seed(settings.train.seed)
        network = launch.hardware.place_model(build(settings))
        model = SuperresModel(network, settings, launch.hardware, learned=data.learned)
        task = SuperresTask(model, data.train, data.val, images)
        title = f"Super-resolution, ×{settings.model.scale}"
        metrics = launch.run(task, settings, title, notes, **data.recipe)
    return Run(launch.folder, metrics, SuperresModel.load(launch.folder, launch.hardware))
