"""What a model has learned and what was held out from it, as its file keeps that in `learned`.

Each entry is text. A bare footprint was learned, and the other kinds start with a word.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import apart, areas_over, within
from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.decoding.checksums import content_checksum, fingerprint, pixel_checksum

HELD_OUT = "held-out"  # a footprint that training was scored on
DIVIDED = "divided"  # a footprint of which only the held-out parts may be scored
MOSAIC = "mosaic"  # a VRT's fingerprint, then a checksum that covers its tiles too
PIXELS = "pixels"  # a checksum of a raster's pixels, then its fingerprint
RULE = "hold-out"  # the number of the rule that split the data, which the first release left out
_LEARNED = ""


class Learned:
    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.entries = frozenset(entries)
        # By kind and then by fingerprint, the outlines as text. "" stands for a whole image.
        self._kinds: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for entry in sorted(self.entries):
            kind, _, rest = entry.partition(" ")
            if kind not in (HELD_OUT, DIVIDED, MOSAIC, PIXELS, RULE):
                kind, rest = _LEARNED, entry
            key, _, outline = rest.partition(" ")
            self._kinds[kind].setdefault(key, []).append(outline)

    @classmethod
    def of(
        cls, train: Sequence[Scene], val: Sequence[Scene] = (), divided: Sequence[Scene] = ()
    ) -> "Learned":
        """Return the record of training on `train`. It names no file and no place."""

        def entries() -> Iterator[str]:
            yield from (scene.checksum() for scene in train)
            yield from (f"{HELD_OUT} {scene.checksum()}" for scene in val)
            yield from (f"{DIVIDED} {scene.checksum()}" for scene in divided)
            for image in {scene.require_image() for scene in (*train, *val, *divided)}:
                if (content := content_checksum(image)) != fingerprint(image):
                    yield f"{MOSAIC} {fingerprint(image)} {content}"
                if pixels := pixel_checksum(image):
                    yield f"{PIXELS} {pixels} {fingerprint(image)}"

        return cls(entries())

    def after(self, start: "Learned") -> "Learned":
        """Return this record, for a model that began as one with the record `start`."""
        kept = (e for e in start.entries if not e.startswith((HELD_OUT, DIVIDED, RULE)))
        return Learned([*self.entries, *kept])

    def has_learned(self, scene: Scene) -> bool:
        """Whether it learned any part of that scene's image."""
        return bool(self._areas(scene, _LEARNED))

    def knows_any(self, scenes: Iterable[Scene]) -> bool:
        """Whether the image of any of them was in the training data, on either side."""
        return any(self._areas(scene, _LEARNED, HELD_OUT, DIVIDED) for scene in scenes)

    def held_out_others(self, scenes: Iterable[Scene]) -> bool:
        """Whether training was also scored on images that are not among these."""
        here = {key for scene in scenes for key in self._keys(scene.require_image())}
        return not here.issuperset(self._kinds[HELD_OUT])

    def known_areas(self, scene: Scene) -> list[Any]:
        """Return the parts of its image that were in the training data. None is all of it."""
        return self._areas(scene, _LEARNED, HELD_OUT, DIVIDED)

    def held_out_parts(self, scene: Scene) -> list[Scene]:
        """Return the parts of a scene that training was scored on."""
        areas = self._areas(scene, HELD_OUT)
        if None in areas or scene.area in (near := areas_over(scene, areas)):
            return [scene]
        return within(scene, near) if near else []

    def unseen_parts(
        self,
        scenes: Sequence[Scene],
        dataset: Sequence[Scene],
        origins: Origins,
        cut: bool = False,
    ) -> list[list[Scene]]:
        """Return what may be scored of each scene: what was held out, and what is new.

        The learned images among `dataset` also give away their copies and overlapping tiles.
        """
        if not self.entries:
            return [[scene] for scene in scenes]
        held_out = [self.held_out_parts(scene) for scene in scenes]
        open_ones = {
            number: scene
            for number, scene in enumerate(scenes)
            if not (held_out[number] and held_out[number][0] is scene)
        }
        by_image = {scene.image: scene for scene in dataset}.values() if open_ones else ()
        seen = [
            replace(scene, area=area) for scene in by_image for area in self._areas(scene, _LEARNED)
        ]
        left = apart(list(open_ones.values()), seen, origins, cut)
        for number, parts in zip(open_ones, left, strict=True):
            scene = scenes[number]
            if spent := [replace(scene, area=a) for a in self._areas(scene, HELD_OUT, DIVIDED)]:
                parts = list(chain(*apart(parts, spent, origins, cut)))
            held_out[number] += parts
        return held_out

    def _keys(self, image: Path) -> list[str]:
        """Return its fingerprint, or if that is unknown, those of the files with its pixels."""
        key, by_pixels = fingerprint(image), self._kinds[PIXELS]
        if not by_pixels or any(key in self._kinds[kind] for kind in (_LEARNED, HELD_OUT, DIVIDED)):
            return [key]
        return by_pixels.get(pixel_checksum(image) or "", [key])

    def _areas(self, scene: Scene, *kinds: str) -> list[Any]:
        if not (self.entries and scene.image):
            return []
        keys = self._keys(scene.image)
        outlines = [text for kind in kinds for k in keys for text in self._kinds[kind].get(k, ())]
        versions = self._kinds[MOSAIC].get(keys[0])
        if versions and content_checksum(scene.image) not in versions:
            return []
        return list(map(_outline, outlines))


@lru_cache(maxsize=2**16)
def _outline(text: str) -> Any:
    """Return the polygon, or None where there is none or it is damaged."""
    import shapely

    return shapely.from_wkb(text, "ignore") if text else None
