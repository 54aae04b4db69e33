"""From an image's bands, of any number and depth, to 8-bit RGB. One scaling holds for all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError
from rs_imagery.windows import Window, tiles

FILL = (124, 116, 104)
"""What lies beyond an image's edge or data: ImageNet's mean, which a network sees as zero."""

Levels = tuple[tuple[float, float], ...]
"""For red, green and blue, the values that become 0 and 255."""

_PERCENTILES = (0.5, 99.5)
_SAMPLES, _SAMPLE_SIDE = 256, 128
_PICTURE_UNITS = (1 / 255, 1, 257)  # how 8-bit pictures are kept in wider types
_MOSTLY, _NEARLY_ALL = 0.5, 0.75  # of an image's range, inside a model's
_DARKEST = 1 / 8  # of the top level; below it, an image is in other units


@dataclass(frozen=True)
class Rendering:
    bands: tuple[int, ...] = (1, 2, 3)  # counted from 1
    levels: Levels | None = None  # None for 8 bits
    masked: bool = False
    note: str = ""  # what the user should know about the scaling

    @classmethod
    def of(cls, file: Any, path: Path, wanted: Sequence[int] | None = None) -> "Rendering":
        """The `wanted` bands; or else those marked red, green and blue, or the first ones."""
        marks = [mark.name for mark in file.colorinterp]
        if wanted:
            if max(wanted) > file.count:
                raise DataError(
                    f"{path} has no band {max(wanted)}, only {file.count}. Choose with --bands."
                )
            bands = tuple(wanted) * (3 // len(wanted))
        elif {"red", "green", "blue"} <= set(marks):
            bands = tuple(marks.index(mark) + 1 for mark in ("red", "green", "blue"))
        else:
            bands = (1, 2, 3) if file.count >= 3 else (1, 1, 1)
        flags = {flag.name for flag in file.mask_flag_enums[bands[0] - 1]}
        # An infrared band is often marked as alpha, which choosing it belies.
        transparent = "per_dataset" in flags and all(marks[band - 1] != "alpha" for band in bands)
        if file.dtypes[0] == "uint8" or marks[0] == "palette":
            # In 8 bits the nodata value is a colour too: 255 is also every white roof.
            return cls(bands, None, transparent)
        return cls(bands, None, transparent or "nodata" in flags)._stretched(file)

    def with_levels(self, fitted: Levels | None) -> "Rendering":
        """With a model's levels in place of its own, unless it is plainly in other units."""
        if self.levels is None or fitted is None:
            return self
        (lows, highs), (floors, ceilings) = np.transpose(self.levels), np.transpose(fitted)
        inside = (np.minimum(highs, ceilings) - np.maximum(lows, floors)).clip(0)
        share = inside.sum() / (highs - lows).sum()
        if share < _MOSTLY or _top(self.levels) < _DARKEST * _top(fitted) or self.is_picture:
            unlike = (
                ""
                if self.levels == fitted
                else f"Its values are unlike the training images'. {self.note}"
            )
            return replace(self, note=unlike)
        note = f"{1 - share:.0%} of its range lies beyond the training images', and is clipped."
        return replace(self, levels=fitted, note=note if share < _NEARLY_ALL else "")

    @property
    def is_picture(self) -> bool:
        return any(self.levels == ((0, 255 * unit),) * 3 for unit in _PICTURE_UNITS)

    def read(self, file: Any, window: Window) -> NDArray[np.uint8]:
        """RGB pixels (H, W, 3) of a window that lies inside the file."""
        values, valid = self._values(file, window)
        if file.colorinterp[0].name == "palette":
            colours = file.colormap(1)
            palette = np.array([colours.get(n, (0, 0, 0))[:3] for n in range(256)], np.uint8)
            pixels = palette.take(values[0], 0, mode="clip")
        elif self.levels is None:
            bits = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
            pixels = np.stack(list(values * np.uint8(255 // (2**bits - 1))), -1)
        else:
            scaled = (
                (np.nan_to_num(band).clip(low, high) - low) * (255 / (high - low))
                for band, (low, high) in zip(values.astype(float), self.levels, strict=True)
            )
            pixels = np.stack([band.round().astype(np.uint8) for band in scaled], -1)
        if valid is not None:
            pixels[~valid] = FILL
        return pixels

    def _values(self, file: Any, window: Window) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        distinct, places = np.unique(self.bands, return_inverse=True)
        values, valid = file.read(distinct.tolist(), window=window.slices), None
        if self.masked:
            valid = file.read_masks(distinct.tolist(), window=window.slices).any(0)
        if values.dtype.kind == "f":
            valid = np.isfinite(values).all(0) & (True if valid is None else valid)
        return values[places], valid

    def _stretched(self, file: Any) -> "Rendering":
        windows = tiles(Window(0, 0, file.width, file.height), _SAMPLE_SIDE * _step(file))
        samples = []
        for tile in windows:
            part = Window(tile.x, tile.y, *(min(side, _SAMPLE_SIDE) for side in tile[2:]))
            values, valid = self._values(file, part)
            # All zeros is the commonest nodata, declared or not.
            samples.append(values[:, values.any(0) & (True if valid is None else valid)])
        values = np.hstack(samples).astype(float) if any(s.size for s in samples) else np.eye(3)
        for unit in _PICTURE_UNITS:
            steps = values / unit
            whole = np.allclose(steps, steps.round(), 0, 0.01)
            if whole and steps.min() >= 0 and _DARKEST * 255 <= steps.max() < 256:
                note = f"It is an 8-bit picture kept as {file.dtypes[0]}, and is read as that."
                return replace(self, levels=((0, 255 * unit),) * 3, note=note)
        lows, highs = np.percentile(values, _PERCENTILES, 1).tolist()
        levels = tuple((a, b if b > a else a + 1) for a, b in zip(lows, highs, strict=True))
        note = (
            f"It holds {file.dtypes[0]}, so each band is stretched to 8 bits between its own "
            f"{_PERCENTILES[0]} and {_PERCENTILES[1]} percentiles: {describe_levels(levels)}."
        )
        return replace(self, levels=levels, note=note)


def pooled_levels(renderings: Sequence[Rendering]) -> Levels | None:
    """Levels that hold nearly all of these images' own, or None if all have 8 bits."""
    if not (own := [rendering.levels for rendering in renderings if rendering.levels]):
        return None
    lows, highs = np.array(own).transpose(2, 0, 1)
    pooled = np.percentile(lows, 10, 0).tolist(), np.percentile(highs, 90, 0).tolist()
    return tuple(zip(*pooled, strict=True))


def describe_levels(levels: Levels) -> str:
    return ", ".join(f"{low:.5g} to {high:.5g}" for low, high in dict.fromkeys(levels))


def _top(levels: Levels) -> float:
    return float(np.abs(levels).max())


def _step(file: Any) -> int:
    """Every how many tiles, along each side, one is sampled."""
    return max(1, round((file.width * file.height / _SAMPLES) ** 0.5 / _SAMPLE_SIDE))
