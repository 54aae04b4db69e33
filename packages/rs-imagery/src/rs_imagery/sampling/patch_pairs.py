"""Sharp images and their coarse versions, as files or as an endless, seeded stream of patches."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rs_imagery.files.finding import below_shared_folder
from rs_imagery.raster.bands.rendering import white
from rs_imagery.raster.decoding.finding import find_images
from rs_imagery.raster.raster import Pixels, Raster, as_tensor
from rs_imagery.raster.resampling import resized
from rs_imagery.sampling.sensor import Sensor, shrunk
from rs_imagery.windows import Window
from rs_imagery.words import counted

_MARGIN = 2  # Bicubic shrinking looks this many coarse pixels beyond a patch.

_COARSE = re.compile(r"(?<![a-z])lr(bicx?)?(?![a-z])")
_SHARP = re.compile(r"(?<![a-z])(hr|gt|gtmod)(?![a-z])")


class PatchPairs:
    """An endless sequence of coarse patches of `size` pixels, each with its sharp original.

    The original is `scale` times as large. Images are first resized by `image_scale`, since
    shrinking hides compression marks that a network would otherwise learn to draw. A flat patch
    teaches little, so each is the most detailed of `candidates`. `recolour` shuffles and inverts
    the bands. A sample depends only on the seed and its index.
    """

    def __init__(
        self,
        rasters: Sequence[Raster],
        size: int,
        scale: int,
        image_scale: float = 1,
        candidates: int = 1,
        recolour: bool = False,
        seed: int = 0,
    ) -> None:
        self.rasters, self.scale, self.image_scale = rasters, scale, image_scale
        self.candidates, self.recolour, self.seed = candidates, recolour, seed
        self.side = (size + 2 * _MARGIN) * scale
        self.areas = np.cumsum([raster.width * raster.height for raster in rasters])
        self.epoch_size = math.ceil(self.areas[-1] * (image_scale / (size * scale)) ** 2)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        """Return pair `index`, as (bands, size, size) and (bands, scale × size, scale × size)."""
        return self.pair(index)

    def pair(self, index: int, degraded: bool = False) -> tuple[Tensor, Tensor]:
        """Return pair `index`. If `degraded`, its coarse patch comes from a random `Sensor`."""
        random = np.random.default_rng([self.seed, index])
        sharp, _ = self._most_detailed(random)
        sharp = np.rot90(sharp, int(random.integers(4)))[:: random.choice([1, -1])]
        if self.recolour:
            sharp = sharp[..., random.permutation(sharp.shape[2])]
            sharp = white(sharp) - sharp if random.random() < 0.5 else sharp
        if degraded:
            coarse = Sensor.draw(random).capture(sharp, self.scale, random)
        else:
            coarse = shrunk(sharp, self.scale)
        return _trimmed(coarse, _MARGIN), _trimmed(sharp, _MARGIN * self.scale)

    def source(self, index: int) -> str:
        """Return the name of the image that pair `index` comes from."""
        return str(self._most_detailed(np.random.default_rng([self.seed, index]))[1].origin)

    def _most_detailed(self, random: np.random.Generator) -> tuple[Pixels, Raster]:
        patches = (self._patch(random) for _ in range(self.candidates))
        return max(patches, key=lambda patch: _detail(patch[0]))

    def _patch(self, random: np.random.Generator) -> tuple[Pixels, Raster]:
        """Return a random sharp patch and its image, which is shrunk less or mirrored if small."""
        raster = self.rasters[self.areas.searchsorted(random.integers(self.areas[-1]), "right")]
        source = min(round(self.side / self.image_scale), raster.width, raster.height)
        x, y = (int(random.integers(n - source + 1)) for n in (raster.width, raster.height))
        pixels = raster.read(Window(x, y, source, source))
        if source > self.side:
            pixels = resized(pixels, self.side, self.side, "bicubic")
        missing = 0, self.side - len(pixels)
        return np.pad(pixels, (missing, missing, (0, 0)), "symmetric"), raster


@dataclass(frozen=True)
class PartlyDegraded:
    """The `pairs`, of which an evenly spread `share` is degraded. Each comes with 1 if so, or 0."""

    pairs: PatchPairs
    share: float

    @property
    def epoch_size(self) -> int:
        """The number of patches that cover the images."""
        return self.pairs.epoch_size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        degraded = math.floor((index + 1) * self.share) > math.floor(index * self.share)
        return *self.pairs.pair(index, degraded), torch.tensor(float(degraded))

    def source(self, index: int) -> str:
        """Return the name of the image that sample `index` comes from."""
        return self.pairs.source(index)


def find_sharp_images(sources: Iterable[Path]) -> tuple[dict[Path, Path | None], list[str]]:
    """Return each sharp image with its coarse version or None, and notes for the user.

    A coarse version's path has the word LR where the sharp image's has HR or GT. If any image is
    marked HR or GT, no image marked LR is taken as sharp.
    """
    images = find_images(sources, distinct_names=False)
    names = {p: str(n.with_suffix("")).casefold() for p, n in below_shared_folder(images).items()}
    marked = any(_SHARP.search(name) and not _COARSE.search(name) for name in names.values())
    coarse = {path for path in images if marked and _COARSE.search(names[path])}
    by_name = {names[path]: path for path in sorted(coarse)}
    sharp = {p: by_name.get(_SHARP.sub("lr", names[p])) for p in images if p not in coarse}
    note = (
        f"The name LR marks {counted(len(coarse), 'image')} as low resolution, so only the other "
        "images are used as sharp originals."
    )
    return sharp, [note] if coarse else []


def _detail(pixels: Pixels) -> float:
    """Return the mean difference between neighbours, along every fourth row of the second band."""
    green = pixels[::4, :, min(1, pixels.shape[2] - 1)]
    return float(np.abs(np.diff(green.astype(float))).mean())


def _trimmed(pixels: Pixels, margin: int) -> Tensor:
    return as_tensor(pixels[margin:-margin, margin:-margin])
