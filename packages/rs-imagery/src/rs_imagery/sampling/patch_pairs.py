"""An endless stream of coarse and sharp patches. A sample depends on the seed and its index."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rs_imagery.raster.raster import Raster
from rs_imagery.sampling.resolution_pairs import shrunk
from rs_imagery.windows import Window

_MARGIN = 2  # coarse pixels, which is how far bicubic shrinking looks


class PatchPairs:
    """Coarse patches of `size` pixels, each with its truth, `scale` times as large.

    Images are first resized by `image_scale`, since shrinking hides compression marks that a
    network would otherwise learn to draw. Flat ground teaches little, so a patch is the most
    detailed of `candidates`. `recolour` shuffles and inverts the bands.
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
        """Both as uint8: (3, size, size) and (3, scale × size, scale × size)."""
        random = np.random.default_rng([self.seed, index])
        sharp, _ = self._most_detailed(random)
        sharp = np.rot90(sharp, int(random.integers(4)))[:: random.choice([1, -1])]
        if self.recolour:
            sharp = sharp[..., random.permutation(3)]
            sharp = ~sharp if random.random() < 0.5 else sharp
        coarse = np.asarray(shrunk(Image.fromarray(sharp), self.scale))
        return _trimmed(coarse, _MARGIN), _trimmed(sharp, _MARGIN * self.scale)

    def source(self, index: int) -> str:
        return str(self._most_detailed(np.random.default_rng([self.seed, index]))[1].origin)

    def _most_detailed(self, random: np.random.Generator) -> tuple[NDArray[np.uint8], Raster]:
        patches = (self._patch(random) for _ in range(self.candidates))
        return max(patches, key=lambda patch: _detail(patch[0]))

    def _patch(self, random: np.random.Generator) -> tuple[NDArray[np.uint8], Raster]:
        """A small image is shrunk less, and a smaller one is mirrored until it fills the patch."""
        raster = self.rasters[self.areas.searchsorted(random.integers(self.areas[-1]), "right")]
        source = min(round(self.side / self.image_scale), raster.width, raster.height)
        x, y = (int(random.integers(n - source + 1)) for n in (raster.width, raster.height))
        picture = Image.fromarray(raster.read(Window(x, y, source, source)))
        if source > self.side:
            picture = picture.resize((self.side, self.side), Image.Resampling.BICUBIC)
        missing = 0, self.side - picture.width
        return np.pad(np.asarray(picture), (missing, missing, (0, 0)), "symmetric"), raster


def _detail(pixels: NDArray[np.uint8]) -> float:
    return float(np.abs(np.diff(pixels[::4, :, 1].astype(np.int16))).mean())


def _trimmed(pixels: NDArray[np.uint8], margin: int) -> Tensor:
    return torch.from_numpy(pixels[margin:-margin, margin:-margin].copy()).permute(2, 0, 1)
