"""Opening a user's unlabelled images, with some held out for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rs_engine.lifecycle.hold_out import HoldOut
from rs_engine.lifecycle.start import Launch
from rs_engine.progress import track
from rs_imagery import Raster, RasterStore, Scene, Window, fingerprints
from rs_imagery.datasets.hold_out.first_release import split_unlabelled
from rs_imagery.datasets.hold_out.shares import SHARE
from rs_imagery.words import counted

# Without labels to learn from, a few images give a steady score, and more would only cost time.
_MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Unlabelled:
    """Images that are split for a run.

    Attributes:
        train: The rasters to learn from.
        val: The scenes to score on.
        notes: What to tell the user about the split.
        learned: The record of the split that the model's file keeps.
        recipe: What the run's checkpoint keeps, as arguments for `Launch.run`.
    """

    train: list[Raster]
    val: list[Scene]
    notes: list[str]
    learned: frozenset[str]
    recipe: dict[str, Any]


def open_unlabelled(
    images: Sequence[Path], store: RasterStore, launch: Launch, scored_side: int | None = None
) -> Unlabelled:
    """Return the images, split for a run. With `scored_side`, only central squares are scored."""
    rasters = {path: store.open(path) for path in track(images, "Reading images")}
    hold_out = HoldOut.of(launch, "strips")
    rule = hold_out.rule(split_unlabelled, min(SHARE, _MOST_HELD_OUT / len(images)))
    split = rule([Scene.of_image(image) for image in images], [])
    split = replace(split, val=hold_out.scored(split))
    val = [_middle(scene, rasters[scene.require_image()], scored_side) for scene in split.val]
    learned = hold_out.learned(split, val)
    inputs = fingerprints(images) | hold_out.tile_inputs(split)
    return Unlabelled(
        [scene.open(store) for scene in split.train],
        val,
        [f"Training on {counted(len(split.train), 'image')}.", *split.notes],
        learned,
        {"data": inputs, "model": hold_out.checkpoint_fields(learned)},
    )


def _middle(scene: Scene, raster: Raster, side: int | None) -> Scene:
    whole = scene.window or raster.extent()
    if side is None or max(whole[2:]) <= side:
        return scene
    width, height = min(side, whole.width), min(side, whole.height)
    x, y = whole.x + (whole.width - width) // 2, whole.y + (whole.height - height) // 2
    return scene.rectangle(Window(x, y, width, height))
