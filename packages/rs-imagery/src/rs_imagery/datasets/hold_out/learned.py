"""The record of what a model has learned and what was held out from it.

A model file stores the record under `learned`, as a list of strings. It has no file names and no
map coordinates, because models get shared. These are its entries, where SCENE is what
`Scene.checksum` returns and FILE is the checksum of an image's file:

| Entry | Meaning |
|---|---|
| `SCENE` | The model was trained on this scene. |
| `held-out SCENE` | Training was scored on this scene. |
| `divided SCENE` | This scene was cut or left out. Only its held-out parts may be scored. |
| `mosaic FILE CHECKSUM` | This VRT had this checksum, counting the tiles under it. |
| `pixels CHECKSUM FILE` | This file's pixels had this checksum, which new overviews leave alone. |
| `hold-out NUMBER` | This version of the rule made the split. The first release stored none. |
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import shapely
from shapely import Geometry

from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import (
    is_uncut,
    overlapping_areas,
    parts_inside,
    remove_shared,
)
from rs_imagery.datasets.scene import Scene
from rs_imagery.raster.decoding.checksums import content_checksum, fingerprint, pixel_checksum

# The kinds of entry, each as the word that it starts with.
_TRAINED, _HELD_OUT, _DIVIDED, _MOSAIC, _PIXELS = "", "held-out", "divided", "mosaic", "pixels"
RULE = "hold-out"
_SCENE_KINDS = _TRAINED, _HELD_OUT, _DIVIDED


class Learned:
    """What a model has learned and what was held out from it.

    Attributes:
        entries: The strings that the model file stores.
    """

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.entries = frozenset(entries)
        # The last words of the entries, by their kind and then by their first checksum. For a
        # scene, that word is its labelled area, or "" if the scene is a whole image.
        self._index: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for entry in sorted(self.entries):
            kind, _, rest = entry.partition(" ")
            if kind not in (_HELD_OUT, _DIVIDED, _MOSAIC, _PIXELS, RULE):
                kind, rest = _TRAINED, entry
            checksum, _, value = rest.partition(" ")
            self._index[kind].setdefault(checksum, []).append(value)

    @classmethod
    def of(
        cls, train: Sequence[Scene], val: Sequence[Scene] = (), divided: Sequence[Scene] = ()
    ) -> "Learned":
        """Return the record of a run, given the lists of its `Split`."""
        entries = [scene.checksum() for scene in train]
        entries += [f"{_HELD_OUT} {scene.checksum()}" for scene in val]
        entries += [f"{_DIVIDED} {scene.checksum()}" for scene in divided]
        for image in {scene.require_image() for scene in (*train, *val, *divided)}:
            if (content := content_checksum(image)) != fingerprint(image):
                entries.append(f"{_MOSAIC} {fingerprint(image)} {content}")
            if pixels := pixel_checksum(image):
                entries.append(f"{_PIXELS} {pixels} {fingerprint(image)}")
        return cls(entries)

    def after(self, start: "Learned") -> "Learned":
        """Return this record, plus what the model that training started from had learned."""
        only_of_that_run = _HELD_OUT, _DIVIDED, RULE
        kept = (entry for entry in start.entries if not entry.startswith(only_of_that_run))
        return Learned([*self.entries, *kept])

    def has_learned(self, scene: Scene) -> bool:
        """Return whether the model was trained on any part of the scene's image."""
        return bool(self._areas(scene, _TRAINED))

    def knows_any(self, scenes: Iterable[Scene]) -> bool:
        """Return whether the image of any scene was in the run's data, on either side."""
        return any(map(self.known_areas, scenes))

    def held_out_others(self, scenes: Iterable[Scene]) -> bool:
        """Return whether training was scored on any image that is not among these scenes."""
        given = {key for scene in scenes for key in self._checksums(scene.require_image())}
        return not given.issuperset(self._index[_HELD_OUT])

    def known_areas(self, scene: Scene) -> list[Geometry]:
        """Return the areas of the scene's image that were in the run's data. None is all of it."""
        return self._areas(scene, *_SCENE_KINDS)

    def held_out_parts(self, scene: Scene) -> list[Scene]:
        """Return the parts of a scene that training was scored on."""
        areas = self._areas(scene, _HELD_OUT)
        if None in areas or scene.area in (areas := overlapping_areas(scene, areas)):
            return [scene]
        return parts_inside(scene, areas) if areas else []

    def unseen_parts(
        self, scenes: Sequence[Scene], dataset: Sequence[Scene], origins: Origins, cut: bool = False
    ) -> list[list[Scene]]:
        """Return, for each scene, the parts that may be scored: the held-out and the new ones.

        A copy or an overlapping neighbour of a learned image is not new. The record alone cannot
        show that, so the learned images are looked for in `dataset`. With `cut`, a scene that is
        only partly new keeps that part.
        """
        if not self.entries:
            return [[scene] for scene in scenes]
        unseen = [self.held_out_parts(scene) for scene in scenes]
        to_check = {n: scene for n, scene in enumerate(scenes) if not is_uncut(scene, unseen[n])}
        by_image = {scene.image: scene for scene in dataset} if to_check else {}
        trained = [part for scene in by_image.values() for part in self._parts(scene, _TRAINED)]
        remains = remove_shared(list(to_check.values()), trained, origins, cut)
        for number, new_parts in zip(to_check, remains, strict=True):
            if not_new := self._parts(scenes[number], _HELD_OUT, _DIVIDED):
                new_parts = list(chain(*remove_shared(new_parts, not_new, origins, cut)))
            unseen[number] += new_parts
        return unseen

    def _checksums(self, image: Path) -> list[str]:
        """Return the checksums by which the record may know an image.

        That is the file's checksum or, if the record lacks it, those of files with the same pixels.
        """
        checksum, by_pixels = fingerprint(image), self._index[_PIXELS]
        if not by_pixels or any(checksum in self._index[kind] for kind in _SCENE_KINDS):
            return [checksum]
        return by_pixels.get(pixel_checksum(image) or "", [checksum])

    def _areas(self, scene: Scene, *kinds: str) -> list[Geometry]:
        """Return the areas of the scene's image in entries of these kinds. None is all of it."""
        if not (self.entries and scene.image):
            return []
        keys = self._checksums(scene.image)
        versions = self._index[_MOSAIC].get(keys[0])
        if versions and content_checksum(scene.image) not in versions:
            return []  # This VRT has other tiles now.
        areas = (text for kind in kinds for key in keys for text in self._index[kind].get(key, ()))
        return list(map(_parse_area, areas))

    def _parts(self, scene: Scene, *kinds: str) -> list[Scene]:
        """Return `_areas` as scenes to compare others with. Their objects are not clipped."""
        return [replace(scene, area=area) for area in self._areas(scene, *kinds)]


@lru_cache(maxsize=2**16)
def _parse_area(text: str) -> Geometry:
    """Return the polygon in hexadecimal WKB text, or None if the text is empty or damaged."""
    return shapely.from_wkb(text, "ignore") if text else None
