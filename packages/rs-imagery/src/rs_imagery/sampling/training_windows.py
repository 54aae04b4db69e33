"""Endless streams of augmented training windows. A sample depends on the seed and its index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from rs_boxes import ANY_CLASS, Objects, wrap_angle
from rs_imagery.datasets.dataset import are_upright
from rs_imagery.raster.bands.rendering import white
from rs_imagery.raster.raster import Pixels, Raster, as_tensor
from rs_imagery.sampling.cutting import Cut
from rs_imagery.windows import grid


@dataclass(frozen=True)
class Augmentation:
    """The random changes that are made to training windows.

    Attributes:
        flips: Whether windows are flipped horizontally, vertically, both or not, equally often.
        rotation: The share of windows that are turned by any angle, or by quarters if the boxes
            are upright.
        scale_jitter: Sizes are multiplied or divided by up to 1 plus this.
        light_jitter: Brightness and gamma are each multiplied or divided by up to 1 plus this.
    """

    flips: bool = True
    rotation: float = 0
    scale_jitter: float = 0
    light_jitter: float = 0


class GridWindows:
    """An endless sequence of windows that covers an overlapping grid once an epoch.

    This is DOTA's usual protocol. `scale` resizes the scenes first, and `size` and `overlap` are in
    resized pixels. `names` are what messages call the scenes.
    """

    def __init__(
        self,
        scenes: Sequence[tuple[Raster, Objects]],
        size: int,
        overlap: int,
        scale: float = 1,
        augmentation: Augmentation | None = None,
        seed: int = 0,
        names: Sequence[str] = (),
    ) -> None:
        self.names = names or [str(raster.origin) for raster, _ in scenes]
        self.scenes, self.size, self.scale, self.seed = scenes, size, scale, seed
        self.augmentation = augmentation or Augmentation(flips=False)
        labelled = [objects for _, objects in scenes]
        self.round = round_classes(labelled)
        # An upright box fits its object only after quarter turns, unless the object is round.
        labels = {label for objects in labelled for label in objects.labels.tolist()} - {ANY_CLASS}
        self.quarter_turns = are_upright(labelled) and labels != set(self.round)
        if self.quarter_turns:
            self.round = []
        self.windows = [
            (number, window)
            for number, (raster, _) in enumerate(scenes)
            for window in grid(raster.extent(scale), size, overlap)
        ]

    @property
    def epoch_size(self) -> int:
        """The number of windows in the grid."""
        return len(self.windows)

    def __getitem__(self, index: int) -> tuple[Tensor, Objects]:
        """Return sample `index`: its pixels (bands, size, size) and the objects in them."""
        random = self._random(index)
        scene, cut = self._choose(index, random)
        raster, objects = self.scenes[scene]
        pixels = cut.pixels(raster)
        if light := self.augmentation.light_jitter:
            pixels = _relit(pixels, gamma=_factor(light, random), gain=_factor(light, random))
        return as_tensor(pixels), cut.objects(objects, self.round)

    def source(self, index: int) -> str:
        """Return the name of the scene that sample `index` comes from."""
        return self.names[self._choose(index, self._random(index))[0]]

    def _random(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0, index])

    def _choose(self, index: int, random: np.random.Generator) -> tuple[int, Cut]:
        epoch, position = divmod(index, self.epoch_size)
        scene, window = self.windows[_shuffled(self.epoch_size, self.seed, epoch)[position]]
        x, y = window.x + window.width // 2, window.y + window.height // 2
        return scene, self._augmented(x / self.scale, y / self.scale, random)

    def _augmented(self, x: float, y: float, random: np.random.Generator) -> Cut:
        angle, mirror = 0.0, False
        if self.augmentation.flips:
            angle, mirror = math.pi * random.integers(2), random.random() < 0.5
        if random.random() < self.augmentation.rotation:
            angle = random.uniform(-math.pi, math.pi)
            if self.quarter_turns:
                angle -= angle % (math.pi / 2)
        scale = self.scale * _factor(self.augmentation.scale_jitter, random)
        return Cut(x, y, self.size, scale, angle, mirror)


class RandomWindows(GridWindows):
    """An endless sequence of windows, most of which are placed around an object.

    Half of those choose the object's class first, so rare classes are seen. The other windows
    follow the grid, so every part of every scene still trains as background.
    """

    OBJECT_SHARE = 0.85

    def _choose(self, index: int, random: np.random.Generator) -> tuple[int, Cut]:
        owners, boxes, by_class = self._catalogue
        if not by_class or random.random() >= self.OBJECT_SHARE:
            return super()._choose(index, random)
        if random.random() < 0.5:
            chosen = random.choice(by_class[random.integers(len(by_class))])
        else:
            chosen = random.integers(len(boxes))
        x, y, length, _, _ = boxes[chosen].tolist()
        cut = self._augmented(x, y, random)
        # An object too long for the window is shrunk to fit, or it would never be learned.
        fitting = self.size / length * random.uniform(0.8, 1.1)
        scale = max(min(cut.scale, fitting), cut.scale / 8)
        room = max(self.size / scale - length, 0) / 2
        dx, dy = random.uniform(-room, room, 2) * 0.8
        return owners[chosen], replace(cut, x=x + dx, y=y + dy, scale=scale)

    @cached_property
    def _catalogue(self) -> tuple[list[int], Tensor, list[np.ndarray]]:
        """The scene and the box of each object to learn, and each class's indices into those."""
        learned = [objects[~objects.ignore] for _, objects in self.scenes]
        owners = [scene for scene, objects in enumerate(learned) for _ in range(len(objects))]
        labels = torch.cat([objects.labels for objects in learned]).numpy()
        by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        return owners, torch.cat([objects.boxes for objects in learned]), by_class


def round_classes(labelled: Sequence[Objects]) -> list[int]:
    """Return the classes that are labelled with upright squares, as tanks and roundabouts are.

    Squares that were turned with their objects would have a median tilt of 22.5°.
    """
    _, _, w, h, angle = torch.cat([objects.boxes for objects in labelled]).T
    labels = torch.cat([objects.labels for objects in labelled])
    tilt = wrap_angle(angle, math.pi / 2).abs().rad2deg()
    return [
        label
        for label in labels.unique().tolist()
        if label != ANY_CLASS
        and (members := labels == label).sum() >= 20
        and (w[members] / h[members]).median() < 1.1
        and tilt[members].median() < 15
    ]


def _relit(pixels: Pixels, gamma: float, gain: float) -> Pixels:
    """Return the pixels, as shares of white, raised to `gamma` and multiplied by `gain`."""
    if pixels.dtype.kind == "f":
        return (pixels.clip(0) ** gamma * gain).clip(0, 1)
    top = white(pixels)
    shares = np.linspace(0, 1, top + 1) ** gamma * gain
    table = (shares.clip(0, 1) * top).round().astype(pixels.dtype)
    if pixels.dtype != np.uint8:
        return table[pixels]
    # Bytes are looked up over twice as fast as numpy does it.
    return np.frombuffer(pixels.tobytes().translate(table.tobytes()), np.uint8).reshape(
        pixels.shape
    )


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


def _factor(jitter: float, random: np.random.Generator) -> float:
    """Return a random factor from 1 / (1 + jitter) to 1 + jitter, uniform in its logarithm."""
    return (1 + jitter) ** random.uniform(-1, 1)
