"""Classifying whole images, and the surroundings of each detected object."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from bayes_rcnn.background.settings import LARGEST_SURROUNDINGS, BackgroundSettings
from rs_backbones import TimmClassifier
from rs_engine.config.pixels import checked_bands
from rs_engine.hardware import Hardware
from rs_imagery import AnyImage, Pixels, Raster, RasterStore
from rs_imagery.raster.bands.layout import as_channels, has_colours, usual_bands

UNSURE = "unsure"
_BATCH = 32


@dataclass(frozen=True, repr=False)
class Classifier:
    """A network that gives the probability of each of its `kinds` for a square of an image."""

    network: TimmClassifier
    kinds: tuple[str, ...]
    settings: BackgroundSettings
    hardware: Hardware

    @property
    def classes(self) -> tuple[str, ...]:
        """The answers that it can give: its `kinds`, and then `unsure` if that is one."""
        return (*self.kinds, UNSURE) if self.settings.predict.sure_from else self.kinds

    def answers(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best of the probabilities (N, kinds), and the answers' places in `classes`."""
        scores, labels = probabilities.max(1)
        return scores, labels.where(scores >= self.settings.predict.sure_from, len(self.kinds))

    def store(self, bands: Sequence[int] | None = None) -> RasterStore:
        """Return a store that reads images as training did, or else these `bands` of them."""
        return RasterStore(reading=self.settings.data.reading(checked_bands(bands)), verify=False)

    def classify(self, image: AnyImage, *, bands: Sequence[int] | None = None) -> dict[str, float]:
        """Return each class's probability for an image, which may be a path, an array or the like.

        `bands` are the one or three to read, counted from 1, in place of the model's choice.
        """
        with self.store(bands) as store:
            (shares,) = self.probabilities([self.middle(store.given(image))]).tolist()
        return dict(zip(self.kinds, shares, strict=True))

    def middle(self, raster: Raster) -> Pixels:
        """Return the image's largest central square, at the network's size."""
        return self._square(raster, raster.width / 2, raster.height / 2, LARGEST_SURROUNDINGS)

    def around(self, raster: Raster, boxes: Tensor) -> Tensor:
        """Return the probabilities (N, kinds) for the surroundings of each box (N, 5).

        The raster may have been opened for a detector, with that model's bands and stretch.
        """
        options = self.settings.predict
        sides = (boxes[:, 2:4].amax(1) * options.lengths).clamp(min=options.surroundings)
        squares = torch.column_stack([boxes[:, :2], sides]).tolist()
        with self._as_trained(raster) as seen:
            return self.probabilities(self._square(seen, *square) for square in squares)

    @torch.no_grad()
    def probabilities(self, squares: Iterable[Pixels]) -> Tensor:
        """Return the probabilities (N, kinds) for squares of the network's size."""
        waiting, logits = iter(squares), [torch.zeros(0, len(self.kinds))]
        while batch := list(islice(waiting, _BATCH)):
            pixels = torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2)
            with self.hardware.autocast():
                logits.append(self.network(self.hardware.place_images(pixels)).cpu())
        return torch.cat(logits).softmax(1)

    @contextmanager
    def _as_trained(self, raster: Raster) -> Iterator[Raster]:
        """Yield a detector's raster, read with this model's own bands and value ranges."""
        bands = self._bands_for(raster)
        if bands == raster.rendering.bands or not raster.path or callable(raster.source):
            yield replace(
                raster, rendering=raster.rendering.scaled_for(self.settings.data.reading())
            )
        else:
            with self.store(bands) as store:
                yield store.open(raster.path)

    def _bands_for(self, raster: Raster) -> tuple[int, ...]:
        """Return the bands of training if the image has them, or else its colour bands."""
        data, layout, opened = self.settings.data, raster.rendering.layout, raster.rendering.bands
        usual = usual_bands(layout)
        if layout in data.band_layouts and (data.bands or len(layout.split()) > 3):
            return as_channels(data.bands or usual)
        return usual if has_colours(layout) and set(opened) != set(usual) else opened

    def _square(self, raster: Raster, x: float, y: float, side: float) -> Pixels:
        return raster.square(x, y, min(side, LARGEST_SURROUNDINGS), self.settings.data.size)
