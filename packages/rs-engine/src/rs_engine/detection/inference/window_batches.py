"""Sending windows through a network, with those of equal size together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rs_boxes import Detections
from rs_engine.choices import Precision
from rs_engine.detection.inference.appearance import Appearance, cells_of
from rs_engine.errors import UsageError, is_out_of_memory, needing_memory
from rs_engine.hardware import Hardware
from rs_engine.loading.prefetch import map_ahead
from rs_engine.messages import log
from rs_engine.progress import OnProgress
from rs_imagery import Pixels, Raster, Window, is_blank

_MOST_WINDOWS = 64
_MOST_READERS = 8
MASK_STEP = 8  # pixels

_Mask = NDArray[np.bool_]
_Read = tuple[int, Pixels, _Mask]
"""A look's number, its pixels (H, W, bands), and a coarse mask of where those have data."""


class Look(NamedTuple):
    """A window of a raster that is resized by `scale`."""

    raster: Raster
    window: Window
    scale: float


class Sight(NamedTuple):
    """What a look showed: its detections in its own pixels, its appearance, and its data.

    `has_data` has a value for every `MASK_STEP` pixels, or no values if the window is all data.
    """

    found: Detections
    appearance: Appearance
    has_data: _Mask


@dataclass
class WindowBatches:
    """Runs windows in batches of up to `pixels`, or singly. It halves that if memory runs out."""

    search: Callable[[Tensor], tuple[list[Detections], Sequence[Tensor]]]
    hardware: Hardware
    pixels: int
    bands: int = 3

    def detect(
        self,
        looks: Sequence[Look],
        on_progress: OnProgress = lambda done: None,
        on_sight: Callable[[int, Sight], None] = lambda number, sight: None,
    ) -> list[Sight | None]:
        """Return what each window shows, on the CPU. A blank one has None."""
        by_size = sorted(enumerate(looks), key=lambda pair: pair[1].window[2:])
        ahead = min((self._count(look.window[2:]) for look in looks), default=1)
        readers = 1 if self.hardware.is_cpu else min(self.hardware.cores, _MOST_READERS)
        windows = map_ahead(_read, by_size, ahead, readers)
        results: list[Sight | None] = [None] * len(looks)
        turns = {number: turn for turn, (number, _) in enumerate(by_size, 1)}
        for numbers, masks, images in map_ahead(self._send, self._batches(filter(None, windows))):
            for number, mask, (found, cells) in zip(numbers, masks, self._run(images), strict=True):
                gaps = np.zeros((0, 0), bool) if mask.all() else mask
                results[number] = sight = Sight(found, Appearance.of(cells, mask), gaps)
                on_sight(number, sight)
            on_progress(turns[numbers[-1]] / len(looks))
        return results

    def nothing(self) -> Detections:
        """Return empty detections. The network runs once, since only it knows their columns."""
        return self._run(torch.zeros(1, 64, 64, self.bands, dtype=torch.uint8))[0][0][:0]

    def _count(self, size: Sequence[int]) -> int:
        return min(max(self.pixels // (size[0] * size[1]), 1), _MOST_WINDOWS)

    def _batches(self, windows: Iterable[_Read]) -> Iterator[list[_Read]]:
        for shape, alike in groupby(windows, lambda read: read[1].shape):
            while batch := list(islice(alike, self._count(shape))):
                yield batch

    def _send(self, batch: list[_Read]) -> tuple[Sequence[int], Sequence[_Mask], Tensor]:
        numbers, windows, masks = zip(*batch, strict=True)
        dtype = getattr(torch, windows[0].dtype.name)
        staged = self.hardware.staging(len(windows), *windows[0].shape, dtype=dtype)
        np.stack(windows, out=staged.numpy())
        return numbers, masks, self.hardware.send_ahead(staged)

    @torch.no_grad()
    def _run(self, images: Tensor) -> list[tuple[Detections, Tensor]]:
        """Return the detections and cells of images (B, H, W, bands), in parts if need be."""
        count, height, width, _ = images.shape
        if count > (most := self._count((height, width))):
            return [seen for part in images.split(most) for seen in self._run(part)]
        remedy = (
            f"Lower predict.window, as in --set predict.window={max(height, width) // 128 * 64}."
        )
        with needing_memory(f"Predicting on a window of {width} × {height} px", remedy):
            try:
                placed = self.hardware.place_pixels(images.permute(0, 3, 1, 2))
                with self.hardware.autocast(one_off=count < most):
                    found, maps = self.search(placed)
                parts = _finite(Detections.cat(found).to("cpu")).split(list(map(len, found)))
                # Copies, since a view would keep the whole batch's, and be pickled with it.
                copies = (part[torch.arange(len(part))] for part in parts)
                return list(zip(copies, cells_of(maps, (height, width)).cpu(), strict=True))
            except FloatingPointError:
                if self.hardware.precision != Precision.FLOAT16:
                    raise UsageError(
                        "This model computes values that are not finite (NaN or infinity), so its "
                        "results mean nothing. Its weights are damaged, or its training diverged. "
                        "Use another copy of it, or train again with a lower train.learning_rate."
                    ) from None
                log.info("This model's values are too large for float16, so it goes on in float32.")
                self.hardware = replace(self.hardware, precision=Precision.FLOAT32)
            except (RuntimeError, MemoryError) as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
                self.pixels = count // 2 * height * width
        return self._run(images)  # Only here has the error let go of the failed attempt's tensors.


def _finite(found: Detections) -> Detections:
    """Return `found`, or raise `FloatingPointError` if any of its values is not finite."""
    columns = found.boxes, found.scores, *found.columns.values()
    if not all(column.isfinite().all() for column in columns):
        raise FloatingPointError("the detections are not finite")
    return found


def _read(numbered: tuple[int, Look]) -> _Read | None:
    number, look = numbered
    pixels = look.raster.read(look.window, look.scale)
    if is_blank(pixels):
        return None
    # The sample avoids the edges, which resizing blends with the padding.
    top, left = (min(MASK_STEP, side) // 2 for side in pixels.shape[:2])
    return number, pixels, look.raster.has_data(pixels[top::MASK_STEP, left::MASK_STEP])
