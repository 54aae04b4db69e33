"""The one rule by which every task keeps what it is scored on apart from what it learns."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from rs_imagery.datasets.hold_out.cuts import blocks, end_of_survey, is_aligned, strips
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.overlaps import apart, groups_of, long_object, without
from rs_imagery.datasets.hold_out.shares import SHARE, choose_groups, count_objects, lacking
from rs_imagery.datasets.scene import Scene, count_images, pooled

Cut = Literal["blocks", "strips"] | None
"""How an image may be divided: among its boxes, into rectangles, or not at all."""

NO_SCORE = (
    "There is no score, because nothing can be held out that the model does not also learn. "
    "Add images of other ground."
)
_FEW = 5  # groups, of which a whole one is not a fifth
_BULKY = 0.3  # of all the objects


@dataclass(frozen=True)
class Split:
    """`val` is empty if nothing can be held out."""

    train: list[Scene]
    val: list[Scene]
    divided: list[Scene] = field(default_factory=list)  # those that are on neither side whole
    notes: tuple[str, ...] = ()


Rule = Callable[[list[Scene], list[Scene]], Split]
"""From the scenes to train on and any given `val`, to the split."""


def hold_out(
    train: Sequence[Scene],
    val: Sequence[Scene] = (),
    cut: Cut = None,
    learned: Learned | None = None,
    share: float = SHARE,
) -> Split:
    """Return two sides that share no pixels and no ground, keeping a given `val` where it can.

    `learned` is what the model that training starts from has seen, which is not scored either.
    """
    scenes, learned, notes = [*train, *val], learned or Learned(), list[str]()
    origins = Origins(scenes)
    if val and (clean := _without_leaks(train, val, origins, cut, notes)):
        sides = list(train), clean
        unscored = list(train)
    else:
        unscored = scenes = pooled(train, val)
        sides = _split_anew(scenes, learned, origins, cut, share)
        order = {(scene.image or scene.name): number for number, scene in enumerate(scenes)}
        for side in sides:
            side.sort(key=lambda scene: order[scene.image or scene.name])
        if count_objects(sides[1]):
            notes.append(_describe(scenes, *sides, cut))
    unseen = list(chain(*learned.unseen_parts(sides[1], scenes, origins, cut == "blocks")))
    if seen := count_images(sides[1]) - count_images(unseen):
        notes.append(f"Not scored, because the starting model has learned them: {seen:,} images.")
    if not count_objects(unseen):
        return Split(unscored, [], notes=(*notes, NO_SCORE))
    train, val = sides[0], unseen
    whole = {id(scene) for scene in (*train, *val)}
    return Split(train, val, [scene for scene in scenes if id(scene) not in whole], tuple(notes))


def _without_leaks(
    train: Sequence[Scene], val: Sequence[Scene], origins: Origins, cut: Cut, notes: list[str]
) -> list[Scene]:
    """Return `val` without what it shares with `train`, or nothing if that leaves too little."""
    left = apart(val, train, origins, cut == "blocks")
    leaking = [scene for scene, parts in zip(val, left, strict=True) if not _is_whole(scene, parts)]
    if not leaking:
        return list(val)
    clean = list(chain(*left))
    kept, given, trained = (count_objects(side).total() for side in (clean, val, train))
    enough = kept and (2 * kept >= given or kept >= SHARE / 2 * trained)
    notes.append(
        f"Images of val that share pixels or ground with train: {count_images(leaking):,}, such as "
        f"{leaking[0].image or leaking[0].name}. "
        + ("What they share is not scored." if enough else "So the two are split anew.")
    )
    return clean if enough else []


def _split_anew(
    scenes: list[Scene], learned: Learned, origins: Origins, cut: Cut, share: float
) -> tuple[list[Scene], list[Scene]]:
    """Return the two sides. What the starting model held out stays so, and the new is divided."""
    if not learned.knows_any(scenes):
        return _divide(scenes, origins, cut, share)
    earlier = [learned.held_out_parts(scene) for scene in scenes]
    if 2 * count_objects(chain(*earlier)).total() > count_objects(scenes).total():
        earlier = [[] for _ in scenes]  # These are given in order to be learned.
    new = [
        scene
        for scene, parts in zip(scenes, earlier, strict=True)
        if not parts and not learned.has_learned(scene)
    ]
    train, val = _divide(new, origins, cut, share)
    new_ones, old = set(map(id, new)), list[Scene]()
    for scene, parts in zip(scenes, earlier, strict=True):
        val += parts
        if id(scene) not in new_ones and not _is_whole(scene, parts):
            old += _around(scene, parts)
    return list(chain(*apart([*old, *train], val, origins))), val


def _divide(
    scenes: list[Scene], origins: Origins, cut: Cut, share: float
) -> tuple[list[Scene], list[Scene]]:
    groups = groups_of(scenes, origins)
    bulky = _bulky(groups, share)
    train, val, uncut = list[Scene](), list[Scene](), []
    for number in sorted(bulky):
        group = groups[number]
        can_cut = cut is not None and is_aligned(group, origins)
        # Where blocks can be cut instead, a buffer of whole tiles must not cost too much.
        if sides := end_of_survey(group, origins, share, 0.5 if can_cut else 0.2):
            train += sides[0]
            val += sides[1]
        elif can_cut:
            uncut.append(number)
        else:
            bulky.remove(number)
    if uncut and (
        sides := (blocks if cut == "blocks" else strips)([groups[n] for n in uncut], origins)
    ):
        train += sides[0]
        val += sides[1]
    else:
        bulky.difference_update(uncut)
    whole = [group for number, group in enumerate(groups) if number not in bulky]
    chosen = choose_groups(whole, share)
    for number, group in enumerate(whole):
        (val if number in chosen else train).extend(group)
    return train, val


def _bulky(groups: list[list[Scene]], share: float) -> set[int]:
    """Return the groups that must be divided, if every class is to get its share."""
    counts = [count_objects(group) for group in groups]
    totals = count_objects(chain(*groups))
    sizes = [count.total() / max(totals.total(), 1) for count in counts]
    if sum(map(bool, sizes)) < _FEW or max(sizes) > _BULKY:
        bulky = {number for number, size in enumerate(sizes) if size > SHARE / 2}
    else:
        bulky = set()
    held_out = Counter[int]()
    for number in choose_groups(groups, share):
        held_out.update(counts[number])
    for label in lacking(held_out, totals):
        bulky.add(max(range(len(groups)), key=lambda number: counts[number][label]))
    return bulky


def _around(scene: Scene, parts: list[Scene]) -> list[Scene]:
    """Return the scene without its held-out `parts` and a buffer around them."""
    import shapely

    if not parts:
        return [scene]
    held_out = shapely.union_all([part.area for part in parts])
    return without(replace(scene, name=f"{scene.name}-train"), held_out, long_object([scene]))


def _is_whole(scene: Scene, parts: list[Scene]) -> bool:
    return len(parts) == 1 and parts[0] is scene


def _describe(scenes: list[Scene], train: list[Scene], val: list[Scene], cut: Cut) -> str:
    images, whole = count_images(scenes), set(map(id, scenes))
    if all(id(scene) in whole for scene in val):
        note = f"{count_images(val):,} of the {images:,} images are held out as val."
    elif cut == "strips":
        note = f"Parts of {count_images(val):,} of the {images:,} images are held out as val."
    else:
        start = "There is one image, so blocks of it" if images == 1 else "Blocks of the images"
        held_out, total = (count_objects(side).total() for side in (val, scenes))
        note = f"{start} with {held_out:,} of the {total:,} objects are held out as val."
    unused = images - count_images([*train, *val])
    return note + f" Another {unused:,} overlap those, and are not used." * bool(unused)
