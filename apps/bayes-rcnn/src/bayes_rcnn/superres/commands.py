"""What `superres train`, `eval` and `run` do."""

from collections.abc import Sequence
from pathlib import Path

import torch

from bayes_rcnn.superres.model import SuperresModel, build
from bayes_rcnn.superres.scoring import METHODS, score_rows
from bayes_rcnn.superres.settings import DEFAULTS
from bayes_rcnn.superres.task import SCORED_SIDE, UNSCORABLE, SuperresTask, score_scenes
from bayes_rcnn.unlabelled import open_unlabelled
from rs_engine.cli.options import Training
from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.config.settings import Changes, layered
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import DEMO_NOTE, demo_data, shortened_for_demo
from rs_engine.lifecycle.hold_out import RecordedTask, print_outcome
from rs_engine.lifecycle.start import begin
from rs_engine.lifecycle.unseen import check_readable, leave_out_learned, read_learned
from rs_engine.loading.image_groups import OpenImages, for_each_image
from rs_engine.messages import log
from rs_engine.progress import OnProgress
from rs_engine.run import print_places
from rs_imagery import (
    SPREAD_SUFFIX,
    DataError,
    RasterStore,
    Record,
    Scene,
    find_images,
    find_sharp_images,
    fingerprints,
    write_demo_dataset,
    write_enlarged,
)
from rs_imagery.datasets.hold_out.first_release import split_unlabelled
from rs_imagery.files.names import result_name
from rs_superres import DRAWS


def train(sources: Sequence[Path], training: Training, named: Changes) -> None:
    """Without `sources`, use demo scenes."""
    layers = training.layers(named)
    settings = layered(DEFAULTS if sources else shortened_for_demo(DEFAULTS), layers)
    name = f"superres-x{settings.model.scale}"
    with begin(training, name, settings, layers) as (launch, settings):
        images, notes = find_sharp_images(sources or [demo_data(launch.folder, write_demo_dataset)])
        notes += [] if sources else [DEMO_NOTE]
        torch.manual_seed(settings.train.seed)
        model = SuperresModel(
            launch.hardware.place_model(build(settings)), settings, launch.hardware
        )
        with RasterStore(spill=True) as store:
            data = open_unlabelled(list(images), store, launch, SCORED_SIDE)
            notes += data.notes
            log.info("\n".join(notes))
            task = SuperresTask(model, data.train, data.val, images)
            recorded = RecordedTask(task, data.fields["learned"], bool(data.val), METHODS)
            title = f"Super-resolution, ×{settings.model.scale}"
            metrics = launch.run(
                recorded, settings, title, notes, data=data.inputs, model=data.fields
            )
        print_outcome(metrics, lambda scores: print_table(score_rows(scores)))
        print_places(launch.folder)


def evaluate(model: SuperresModel, path: Path, sources: Sequence[Path], as_json: bool) -> None:
    """Score the model from `path` on those of the images that it has not learned."""
    images, notes = find_sharp_images(sources)
    for note in notes:
        log.info(note)
    given = [Scene.of_image(image) for image in images]
    learned = read_learned(path, lambda: (split_unlabelled(given, []), fingerprints(list(images))))
    if not (scenes := leave_out_learned(given, given, learned)):
        raise UsageError("The model was trained on all of these images. Give some of other ground.")
    twins = [Scene.of_image(twin) for s in scenes if (twin := images[s.require_image()])]
    check_readable([*scenes, *twins], RasterStore)
    if not (scores := score_scenes(model, scenes, images)):
        raise UsageError(UNSCORABLE)
    if scores["images"] < len(scenes):
        log.info("Images that are blank, or too small for SSIM's window, are left out.")
    if as_json:
        print_json(scores)
    else:
        print_table(score_rows(scores))


def enlarge(
    model: SuperresModel, sources: Sequence[Path], out: Path, with_spread: bool, overwrite: bool
) -> None:
    draws = DRAWS if with_spread else 0
    if draws and not model.settings.model.bayesian:
        raise UsageError("This model is not Bayesian, so it has no spread. Leave out --spread.")
    found = find_images(sources)
    made = {file.resolve() for path in found for file in _outputs(path, out, model.scale)}
    images = [path for path in found if path.resolve() not in made]
    files = [
        file for path in images for file in _outputs(path, out, model.scale)[: 1 + with_spread]
    ]
    record = Record(out, "superres run")
    record.check(file.name for file in files)
    if not overwrite and (earlier := next((file for file in files if file.exists()), None)):
        raise UsageError(f"{earlier} exists. Choose another --out, or add --overwrite.")

    def write(alone: OpenImages, show: OnProgress) -> list[Path]:
        ((path, raster),) = alone
        image, spread = _outputs(path, out, model.scale)
        parts = model.enlarged_parts(raster, lambda done: show(done / (1 + draws)))
        with record.writing(image.name) as target:
            write_enlarged(target, raster, model.scale, parts)
        record.remove(spread.name)
        if draws:
            parts = model.spread_parts(raster, draws, lambda d: show((1 + d * draws) / (1 + draws)))
            with record.writing(spread.name) as target:
                write_enlarged(target, raster, model.scale, parts)
        return [image]

    done, unreadable = for_each_image(images, "Enlarging", write)
    if done:
        print_lines(f"Images enlarged ×{model.scale}: {len(done)}. Written to {out}")
    if unreadable:
        raise DataError("\n".join(unreadable))


def _outputs(image: Path, out: Path, scale: int) -> tuple[Path, Path]:
    """The enlargement, which is never compressed with loss, and its spread."""
    suffix = ".tif" if image.suffix.lower() in (".tif", ".tiff") else ".png"
    enlarged, spread = (result_name(image.stem, f"_x{scale}{s}") for s in (suffix, SPREAD_SUFFIX))
    return out / enlarged, out / spread
