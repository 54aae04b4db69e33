"""The rules by which the first release split data, for its unfinished runs and its models.

Those files do not record what was held out, so the split is worked out again. The results of the
`split_` functions must never change.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import shapely

from rs_imagery.datasets.hold_out.learned import RULE, Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import buffer_width
from rs_imagery.datasets.hold_out.rule import Split
from rs_imagery.datasets.hold_out.shares import count_objects, name_order
from rs_imagery.datasets.scene import Scene, count_images, image_key, scenes_within
from rs_imagery.raster.derived import moved_area

CURRENT_RULE = f"{RULE} 2"
"""The entry of `learned` that marks a run as later than the first release."""


def is_first_release(learned: Learned) -> bool:
    """Return whether a record comes from a run that the first release began."""
    return CURRENT_RULE not in learned.entries


def with_held_out(learned: Learned, scenes: Sequence[Scene]) -> Learned:
    """Return a first-release detector's record, completed with what its training held out.

    That is only possible if `scenes` are its training data. Any other record comes back unchanged.
    """
    known = list(filter(learned.has_learned, scenes if is_first_release(learned) else ()))
    if not count_objects(known):
        return learned
    split = (count_images(known) == 1 and _split_blocks(known)) or split_boxes(list(scenes), [])
    if not all(scene.checksum() in learned.entries for scene in split.train):
        return learned
    unseen = learned.unseen_parts(split.val, scenes, Origins(scenes), cut=True)
    return Learned(learned.entries | Learned.of((), [*chain(*unseen)], split.divided).entries)


def split_boxes(scenes: list[Scene], val: list[Scene]) -> Split:
    """Return a detector's split: a fifth of the images, or blocks of the only image."""
    if val:
        return Split(scenes, val)
    if count_images(scenes) == 1 and (split := _split_blocks(scenes)):
        return split
    by_image: dict[object, list[Scene]] = {}
    for scene in sorted(scenes, key=lambda scene: name_order(scene.name)):
        by_image.setdefault(image_key(scene), []).append(scene)
    images = [(parts, set(count_objects(parts))) for parts in by_image.values()]
    empty = [parts for parts, labels in images if not labels]
    wanted = max(1, round((len(images) - len(empty)) * 0.2))
    images_left = Counter(label for _, labels in images for label in labels)
    chosen: list[list[Scene]] = []
    for parts, labels in images:
        if labels and len(chosen) < wanted and all(images_left[label] > 1 for label in labels):
            images_left.subtract(labels)
            chosen.append(parts)
    if not chosen:
        return Split(scenes, scenes)
    val = [scene for parts in (*chosen, *empty[: round(len(empty) * 0.2)]) for scene in parts]
    names = {scene.name for scene in val}
    return Split([scene for scene in scenes if scene.name not in names], val)


def split_classes(scenes: list[Scene], val: list[Scene]) -> Split:
    """Return a classifier's split: a fifth of the images of each class, but never the last."""
    if val:
        return Split(scenes, val)
    chosen = set()
    for label in count_objects(scenes):
        images = [scene.require_image() for scene in scenes if scene.labels == [label]]
        images.sort(key=lambda image: name_order(image.name))
        chosen |= set(images[: min(max(1, round(len(images) * 0.2)), len(images) - 1)])
    train = [scene for scene in scenes if scene.image not in chosen]
    return Split(train, [scene for scene in scenes if scene.image in chosen] or train)


def split_unlabelled(scenes: list[Scene], val: list[Scene]) -> Split:
    """Return the split of images without labels: every twentieth one. `val` is not used."""
    return Split([scene for number, scene in enumerate(scenes, 1) if number % 20], scenes[19::20])


def _split_blocks(scenes: list[Scene]) -> Split | None:
    """Return the split of one image into square blocks, or None if a side would have no object."""
    size, buffer = scenes[0].read_size(), buffer_width(scenes)
    labelled = shapely.union_all([scene.area or shapely.box(0, 0, *size) for scene in scenes])
    side = max(math.ceil((labelled.area / 25) ** 0.5), 4 * buffer)
    by_block: dict[tuple[int, int], Counter[int]] = {}
    for scene in scenes:
        centres = scene.objects.moved(*scene.corner).boxes[~scene.objects.ignore, :2].numpy()
        for (x, y), label in zip((centres // side).astype(int).tolist(), scene.labels, strict=True):
            by_block.setdefault((x, y), Counter())[label] += 1
    totals, held_out, squares = count_objects(scenes), Counter[int](), []
    for block in sorted(by_block, key=lambda block: name_order(str(block))):
        with_block = held_out + by_block[block]
        can_spare = all(2 * count <= totals[label] for label, count in with_block.items())
        if can_spare and held_out.total() < 0.2 * totals.total():
            held_out = with_block
            squares.append(moved_area(shapely.box(0, 0, 1, 1), *block, side))
    blocks = shapely.union_all(squares)
    kept = labelled.difference(blocks.buffer(buffer, join_style="mitre"))
    train, val = (
        [
            part
            for scene in scenes
            for part in scenes_within(replace(scene, name=f"{scene.name}-{name}"), area, size)
        ]
        for name, area in (("train", kept), ("val", blocks))
    )
    return Split(train, val, scenes) if count_objects(train) and count_objects(val) else None
