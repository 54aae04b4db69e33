"""A classifier of whole images, and of what surrounds each detected object."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from os import PathLike

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bayes_rcnn.background.settings import LARGEST_SURROUNDINGS, BackgroundSettings
from rs_backbones import TimmClassifier
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.model_file import checked_field, model_path, read_model, rebuilt, write_model
from rs_imagery import AnyImage, Raster, RasterStore

KIND = "background"
_BATCH = 32


@dataclass(frozen=True)
class BackgroundModel:
    network: TimmClassifier
    classes: tuple[str, ...]
    settings: BackgroundSettings
    hardware: Hardware

    @classmethod
    def load(cls, path: str | PathLike[str], hardware: Hardware) -> "BackgroundModel":
        weights, fields = read_model(file := model_path(path), KIND)
        classes = checked_field(file, fields.get("classes"), tuple[str, ...])
        settings = checked_field(file, fields.get("settings"), BackgroundSettings)
        if settings.predict.surroundings == "auto":
            raise UsageError(f"{file} was not saved by `background train`. Get it again.")
        shape = settings.model.name, len(classes), settings.data.size
        network = rebuilt(file, lambda: TimmClassifier(*shape, pretrained=False), weights)
        return cls(hardware.place_model(network), classes, settings, hardware)

    def save(self, path: str | PathLike[str]) -> None:
        settings = self.settings.model_dump(mode="json")
        write_model(path, self.network, KIND, classes=self.classes, settings=settings)

    def classify(self, image: AnyImage) -> dict[str, float]:
        """Each class's probability, for a file, a Pillow image or a uint8 array."""
        with RasterStore() as store:
            (shares,) = self.probabilities([self.middle(store.given(image))]).tolist()
        return dict(zip(self.classes, shares, strict=True))

    def middle(self, raster: Raster) -> Image.Image:
        """The image's largest central square, at the network's size."""
        return self._square(raster, raster.width / 2, raster.height / 2, LARGEST_SURROUNDINGS)

    def around(self, raster: Raster, boxes: Tensor) -> Tensor:
        """Probabilities (N, classes) for the surroundings of each box (N, 5)."""
        options = self.settings.predict
        sides = (boxes[:, 2:4].amax(1) * options.lengths).clamp(min=int(options.surroundings))
        places = torch.column_stack([boxes[:, :2], sides]).tolist()
        return self.probabilities(self._square(raster, *place) for place in places)

    @torch.no_grad()
    def probabilities(self, squares: Iterable[Image.Image]) -> Tensor:
        waiting, logits = iter(squares), [torch.zeros(0, len(self.classes))]
        while batch := list(islice(waiting, _BATCH)):
            pixels = torch.from_numpy(np.stack([np.asarray(s) for s in batch])).permute(0, 3, 1, 2)
            with self.hardware.autocast():
                logits.append(self.network(self.hardware.place_images(pixels)).cpu())
        return torch.cat(logits).softmax(1)

    def _square(self, raster: Raster, x: float, y: float, side: float) -> Image.Image:
        return raster.square(x, y, min(side, LARGEST_SURROUNDINGS), self.settings.data.size)
