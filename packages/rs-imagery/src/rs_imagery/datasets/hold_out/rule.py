"""Splitting scenes into those to train on and those to hold out. Every task uses this rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

import shapely

from rs_imagery.datasets.hold_out.cuts import Sides, cut_blocks, cut_strips, cut_survey_end
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import (
    buffer_width,
    group_scenes,
    is_uncut,
    parts_outside,
    remove_shared,
)
from rs_imagery.datasets.hold_out.shares import SHARE, choose_groups, count_objects, missing_classes
from rs_imagery.datasets.scene import Scene, count_images, image_key, pooled
from rs_imagery.words import counted

Cut = Literal["blocks", "strips"] | None
"""How an image may be cut: in blocks if it has boxes, in strips if it has none, or not at all."""

NO_SCORE = (
    "There is no score, because no part of the data can be kept apart from what the model learns. "
    "Add images of other areas."
)
"""What the user is told when nothing can be held out."""

_MIN_GROUPS = 5  # With fewer groups, a whole one is more than a fifth of the data.
_MAX_GROUP_SHARE = 0.3  # of all the objects


@dataclass(frozen=True)
class Split:
    """The result of the hold-out.

    Attributes:
        train: The scenes to train on.
        val: The scenes to score on. There are none if nothing can be held out.
        divided: The scenes that were cut into parts or left out, as they were before.
        notes: Sentences that tell the user what was held out.
    """

    train: list[Scene]
    val: list[Scene]
    divided: list[Scene] = field(default_factory=list)
    notes: tuple[str, ...] = ()


Rule = Callable[[list[Scene], list[Scene]], Split]
"""A function that makes a `Split` from a dataset's `train` and its `val`, which may be empty."""


def hold_out(
    train: Sequence[Scene],
    val: Sequence[Scene] = (),
    cut: Cut = None,
    learned: Learned | None = None,
    share: float = SHARE,
) -> Split:
    """Return scenes to train on and scenes to score on, which neither repeat nor overlap.

    Args:
        train: The scenes that the dataset offers for training.
        val: The dataset's validation scenes. They are used unless they mostly repeat `train`.
        cut: How an image may be cut, if whole images cannot be held out.
        learned: The record of the model that training starts from. What it learned is not scored.
        share: The fraction of each class to hold out, where whole images are held out.
    """
    scenes, learned, notes = [*train, *val], learned or Learned(), list[str]()
    origins = Origins(scenes)
    if val and (usable := _usable_val(train, val, origins, cut, notes)):
        train, val = list(train), usable
        trainable = train
    else:
        trainable = scenes = pooled(train, val)
        order = {image_key(scene): number for number, scene in enumerate(scenes)}
        train, val = (
            sorted(side, key=lambda scene: order[image_key(scene)])
            for side in _split_after(learned, scenes, origins, cut, share)
        )
        if count_objects(val):
            notes.append(_describe(scenes, train, val, cut))
    unseen = list(chain(*learned.unseen_parts(val, scenes, origins, cut == "blocks")))
    if seen := count_images(val) - count_images(unseen):
        notes.append(
            f"The score leaves out {counted(seen, 'image')} that the starting model has learned."
        )
    if not count_objects(unseen):
        return Split(trainable, [], notes=(*notes, NO_SCORE))
    uncut = set(map(id, chain(train, unseen)))
    return Split(train, unseen, [scene for scene in scenes if id(scene) not in uncut], tuple(notes))


def _usable_val(
    train: Sequence[Scene], val: Sequence[Scene], origins: Origins, cut: Cut, notes: list[str]
) -> list[Scene]:
    """Return `val` without what it shares with `train`, or nothing if too little is left.

    If the two share anything, a sentence about it is added to `notes`.
    """
    remains = remove_shared(val, train, origins, cut == "blocks")
    shared = [scene for scene, left in zip(val, remains, strict=True) if not is_uncut(scene, left)]
    if not shared:
        return list(val)
    usable = list(chain(*remains))
    kept, given, trained = (count_objects(side).total() for side in (usable, val, train))
    enough = kept and (2 * kept >= given or kept >= SHARE / 2 * trained)
    notes.append(
        f"The val split repeats or overlaps train in {counted(count_images(shared), 'image')}, "
        f"such as {image_key(shared[0])}. "
        + ("What they share is not scored." if enough else "The two are joined and split again.")
    )
    return usable if enough else []


def _split_after(
    learned: Learned, scenes: list[Scene], origins: Origins, cut: Cut, share: float
) -> Sides:
    """Return the two sides for a run that starts from a model with the record `learned`.

    What that model held out stays held out, and what it learned is trained on again. Only the
    scenes that are new to it are split.
    """
    if not learned.knows_any(scenes):
        return _split_new(scenes, origins, cut, share)
    held_out = [learned.held_out_parts(scene) for scene in scenes]
    if 2 * count_objects(chain(*held_out)).total() > count_objects(scenes).total():
        # Most of this data was held out, so the user must now want the model to learn it.
        held_out = [[] for _ in scenes]
    new, old_train = list[Scene](), list[Scene]()
    for scene, parts in zip(scenes, held_out, strict=True):
        if not parts:
            (old_train if learned.has_learned(scene) else new).append(scene)
        elif not is_uncut(scene, parts):
            area = shapely.union_all([part.area for part in parts])
            renamed = replace(scene, name=f"{scene.name}-train")
            old_train += parts_outside(renamed, area, buffer_width([scene]))
    train, val = _split_new(new, origins, cut, share)
    val += chain(*held_out)
    return Sides(list(chain(*remove_shared([*old_train, *train], val, origins))), val)


def _split_new(scenes: list[Scene], origins: Origins, cut: Cut, share: float) -> Sides:
    """Return the two sides. Large groups are cut where possible, and the others stay whole."""
    groups = group_scenes(scenes, origins)
    whole = dict(enumerate(groups))
    train, val, to_cut = list[Scene](), list[Scene](), {}
    for number in sorted(_groups_to_cut(groups, share)):
        group = groups[number]
        can_cut = cut is not None and origins.can_cut_alike(group)
        # A buffer of whole tiles wastes objects. It may waste fewer if images can be cut instead.
        if sides := cut_survey_end(group, origins, share, min_kept=0.5 if can_cut else 0.2):
            train += sides.train
            val += sides.val
            del whole[number]
        elif can_cut:
            to_cut[number] = group
    cut_images = cut_blocks if cut == "blocks" else cut_strips
    if to_cut and (sides := cut_images(list(to_cut.values()), origins)):
        train += sides.train
        val += sides.val
        whole = {number: group for number, group in whole.items() if number not in to_cut}
    chosen = choose_groups(list(whole.values()), share)
    for number, group in enumerate(whole.values()):
        (val if number in chosen else train).extend(group)
    return Sides(train, val)


def _groups_to_cut(groups: list[list[Scene]], share: float) -> set[int]:
    """Return the indices of the groups that must be cut for each class to get its share.

    Those are the large groups, if there are few groups or one dominates. For each class that
    whole groups would leave out of the hold-out, it is also the group with most of that class.
    """
    counts = [count_objects(group) for group in groups]
    totals = count_objects(chain(*groups))
    sizes = [count.total() / max(totals.total(), 1) for count in counts]
    to_cut = set()
    if sum(map(bool, sizes)) < _MIN_GROUPS or max(sizes) > _MAX_GROUP_SHARE:
        to_cut = {number for number, size in enumerate(sizes) if size > SHARE / 2}
    held_out = count_objects(chain(*(groups[number] for number in choose_groups(groups, share))))
    for label in missing_classes(held_out, totals):
        to_cut.add(max(range(len(groups)), key=lambda number: counts[number][label]))
    return to_cut


def _describe(scenes: list[Scene], train: list[Scene], val: list[Scene], cut: Cut) -> str:
    """Return the note that tells the user what is held out."""
    images = count_images(scenes)
    if images > 1 and set(map(id, scenes)).issuperset(map(id, val)):
        what = f"{count_images(val):,} of the {images:,} images"
    elif cut == "strips":
        some = count_images(val)
        what = f"parts of {some:,} of the {images:,} images" if images > 1 else "part of the image"
    else:
        held_out, total = (count_objects(side).total() for side in (val, scenes))
        source = "the images" if images > 1 else "the image"
        what = f"{held_out:,} of the {total:,} objects, in blocks of {source},"
    note = f"Training holds out {what} for validation."
    if unused := images - count_images([*train, *val]):
        note += f" It skips {counted(unused, 'overlapping image')} to keep the two sets apart."
    return note
