"""An endless stream of augmented images to classify. A sample depends on the seed and its index."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import AutoAugment, InterpolationMode

from rs_imagery.grouping import grouped
from rs_imagery.raster.decoding.orientation import turned
from rs_imagery.raster.raster import Raster, as_tensor

_ORIENTATIONS = (1, 2, 4, 8, 3, 6, 5, 7)  # as EXIF numbers them, in the order that seeds rely on


class ClassSamples:
    """An endless sequence of augmented squares (bands, size, size), each with its label.

    Every class comes equally often, so the sizes of a user's folders do not become a prior. A
    square's side is at least the share `least_crop` of its image's. It is mirrored and turned by
    quarters. `autoaugment` then applies ImageNet's policy, which needs three bands of uint8.
    """

    def __init__(
        self,
        images: Sequence[tuple[Raster, int]],
        size: int,
        least_crop: float = 1,
        autoaugment: bool = False,
        seed: int = 0,
    ) -> None:
        by_class = grouped((label, raster) for raster, label in images)
        self.by_class, self.epoch_size = list(by_class.items()), len(images)
        self.size, self.least_crop, self.seed = size, least_crop, seed
        self.policy = AutoAugment(interpolation=InterpolationMode.BILINEAR) if autoaugment else None

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        """Return sample `index`: its pixels (bands, size, size) and its label."""
        random = np.random.default_rng([self.seed, index])
        raster, label = self._choose(index, random)
        side = min(raster.width, raster.height) * random.uniform(self.least_crop, 1)
        x, y = (side / 2 + random.random() * (n - side) for n in (raster.width, raster.height))
        orientation = _ORIENTATIONS[random.integers(len(_ORIENTATIONS))]
        pixels = turned(raster.square(x, y, side, self.size), orientation)
        if self.policy:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(random.integers(2**32)))
                # torchvision's operations on tensors give other values than those on pictures.
                pixels = np.asarray(self.policy(Image.fromarray(pixels)))
        return as_tensor(pixels), label

    def source(self, index: int) -> str:
        """Return the name of the image that sample `index` comes from."""
        return str(self._choose(index, np.random.default_rng([self.seed, index]))[0].origin)

    def _choose(self, index: int, random: np.random.Generator) -> tuple[Raster, int]:
        label, rasters = self.by_class[index % len(self.by_class)]
        return rasters[random.integers(len(rasters))], label
