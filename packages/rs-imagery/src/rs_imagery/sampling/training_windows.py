"""Endless streams of augmented training windows. A sample depends on the seed and its index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, islice, repeat

import numpy as np
import torch
from torch import Tensor

from rs_boxes import ANY_CLASS, Objects, from_xyxy, to_xyxy, wrap_angle
from rs_imagery.datasets.dataset import are_upright
from rs_imagery.raster.bands.rendering import white
from rs_imagery.raster.raster import Pixels, Raster, as_tensor
from rs_imagery.sampling.cutting import Cut
from rs_imagery.windows import grid

LONGEST_IN_WINDOW = 1.25
"""An object that is longer than this many training windows is looked for at half the scale."""
_SMALLEST_SEEN = 8  # √area in pixels
_TRIES = 8  # for each part of a mosaic


@dataclass(frozen=True)
class Augmentation:
    """The random changes that are made to training windows.

    Attributes:
        flips: Whether windows are flipped horizontally, vertically, both or not, equally often.
        rotation: The share of windows that are turned by any angle, or by quarters if the boxes
            are upright.
        scale_jitter: Sizes are multiplied or divided by up to 1 plus this.
        light_jitter: Brightness and gamma are each multiplied or divided by up to 1 plus this.
        mosaic: The share of `RandomWindows` that are joined from four smaller cuts, which show more
            objects for the same work.
        scales: The number of scales that prediction searches, each half the one before. The grid
            of `RandomWindows` shows background at all of them.
    """

    flips: bool = True
    rotation: float = 0
    scale_jitter: float = 0
    light_jitter: float = 0
    mosaic: float = 0
    scales: int = 1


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
        parts = [self._cut_out(*chosen, random) for chosen in self._cuts(index, random)]
        pixels, objects = parts[0] if len(parts) == 1 else _mosaic(parts)
        return as_tensor(pixels), objects

    def source(self, index: int) -> str:
        """Return the names of the scenes that sample `index` comes from."""
        cuts = self._cuts(index, self._random(index))
        return ", ".join(dict.fromkeys(self.names[scene] for scene, _ in cuts))

    def _cut_out(self, scene: int, cut: Cut, random: np.random.Generator) -> tuple[Pixels, Objects]:
        raster, labelled = self.scenes[scene]
        pixels, objects = cut.pixels(raster), cut.objects(labelled, self.round)
        if light := self.augmentation.light_jitter:
            pixels = _relit(pixels, gamma=_factor(light, random), gain=_factor(light, random))
        if cut.scale * (1 + self.augmentation.scale_jitter) < self.scale:  # for a large object
            too_small = objects.boxes[:, 2:4].prod(1) < _SMALLEST_SEEN**2
            objects = replace(objects, ignore=objects.ignore | too_small)
        return pixels, objects

    def _random(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0, index])

    def _cuts(self, index: int, random: np.random.Generator) -> list[tuple[int, Cut]]:
        """Return the scene and the cut of each part of a sample."""
        return [self._on_grid(index, random)]

    def _on_grid(self, index: int, random: np.random.Generator) -> tuple[int, Cut]:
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

    def _cuts(self, index: int, random: np.random.Generator) -> list[tuple[int, Cut]]:
        share = self.augmentation.mosaic
        if not share or random.random() >= share:
            return [self._placed(index, self._pick(random), self.size, random)]
        # The first pick decides, so objects too long for a part are seen as often as without this.
        if not self._fits_part(first := self._pick(random)):
            return [self._placed(index, first, self.size, random)]
        picks = (self._pick(random) for _ in range(3 * _TRIES))
        chosen = islice(chain([first], filter(self._fits_part, picks), repeat(None)), 4)
        return [
            self._placed(4 * index + n, c, self.size // 2, random) for n, c in enumerate(chosen)
        ]

    def _pick(self, random: np.random.Generator) -> int | None:
        """Return the number of an object to place a window around, or None to follow the grid."""
        _, boxes, by_class = self._catalogue
        if not by_class or random.random() >= self.OBJECT_SHARE:
            return None
        if random.random() < 0.5:
            return random.choice(by_class[random.integers(len(by_class))])
        return int(random.integers(len(boxes)))

    def _fits_part(self, chosen: int | None) -> bool:
        return chosen is None or self._catalogue[1][chosen, 2].item() * self.scale < self.size / 2

    def _placed(
        self, index: int, chosen: int | None, size: int, random: np.random.Generator
    ) -> tuple[int, Cut]:
        """Return the scene and a cut of `size` pixels around the chosen object, or on the grid."""
        if chosen is None:
            scene, cut = self._on_grid(index, random)
            dx, dy = (self.size - size) / self.scale * (random.random(2) - 0.5)
            scale = cut.scale / 2 ** int(random.integers(self.augmentation.scales))
            return scene, replace(cut, x=cut.x + dx, y=cut.y + dy, size=size, scale=scale)
        owners, boxes, _ = self._catalogue
        x, y, length, _, _ = boxes[chosen].tolist()
        cut = self._augmented(x, y, random)
        # An object too long for the window is shrunk to fit, or it would never be learned.
        halved = cut.scale / 2 ** min(
            halvings(length * self.scale, self.size), self.augmentation.scales - 1
        )
        scale = max(min(halved, size / length * random.uniform(0.8, 1.1)), halved / 8)
        room = max(size / scale - length, 0) / 2
        dx, dy = random.uniform(-room, room, 2) * 0.8
        return owners[chosen], replace(cut, x=x + dx, y=y + dy, size=size, scale=scale)

    @cached_property
    def _catalogue(self) -> tuple[list[int], Tensor, list[np.ndarray]]:
        """The scene and the box of each object to learn, and each class's indices into those."""
        learned = [objects[~objects.ignore] for _, objects in self.scenes]
        owners = [scene for scene, objects in enumerate(learned) for _ in range(len(objects))]
        labels = torch.cat([objects.labels for objects in learned]).numpy()
        by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        return owners, torch.cat([objects.boxes for objects in learned]), by_class


def halvings(length: float, window: int) -> int:
    """Return how often an object of this length must be halved to suit a training window."""
    return max(math.ceil(math.log2(length / (LONGEST_IN_WINDOW * window))), 0)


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


def _mosaic(parts: Sequence[tuple[Pixels, Objects]]) -> tuple[Pixels, Objects]:
    """Return four equal squares joined two by two, with their objects."""
    squares, side = [pixels for pixels, _ in parts], len(parts[0][0])
    pixels = np.concatenate([np.concatenate(squares[:2], 1), np.concatenate(squares[2:], 1)])
    within = (_crowds_within(objects, side) for _, objects in parts)
    moved = [objects.moved(n % 2 * side, n // 2 * side) for n, objects in enumerate(within)]
    return pixels, Objects.cat(moved)


def _crowds_within(objects: Objects, side: int) -> Objects:
    """Return the objects with crowds cut to the square, so that they hide no neighbouring part."""
    hulls = to_xyxy(objects.boxes)
    spills = objects.crowds & (hulls != hulls.clamp(0, side)).any(1)
    return replace(
        objects, boxes=from_xyxy(hulls.clamp(0, side)).where(spills[:, None], objects.boxes)
    )


def _relit(pixels: Pixels, gamma: float, gain: float) -> Pixels:
    """Return the pixels, as shares of white, raised to `gamma` and multiplied by `gain`."""
    if pixels.dtype.kind == "f":
        return pixels.clip(0) ** gamma * gain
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
