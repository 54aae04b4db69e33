"""Choosing the images that a run of any task holds out for scoring, and recording that choice."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from rs_engine.config.model_file import checked_field
from rs_engine.lifecycle.folder import stored_run
from rs_engine.lifecycle.results import NO_SCORE_KEY
from rs_engine.lifecycle.start import Launch
from rs_engine.reports.page import ReportSection
from rs_engine.task import Evaluation
from rs_imagery import Scene
from rs_imagery.datasets.hold_out.first_release import CURRENT_RULE, is_first_release, with_held_out
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Cut, Rule, Split, hold_out
from rs_imagery.datasets.hold_out.shares import SHARE, count_objects
from rs_imagery.raster.decoding.checksums import tile_fingerprints


@dataclass(frozen=True)
class HoldOut:
    """How one run splits its data. A run that the first release began keeps the split it had.

    `start` is what the model had already learned when the run began.
    """

    cut: Cut
    start: Learned
    first_release: bool = False

    @classmethod
    def of(cls, launch: Launch, cut: Cut, start: Iterable[str] = ()) -> "HoldOut":
        """Return the hold-out of a new or a resumed run."""
        if not launch.resume:
            return cls(cut, Learned(start))
        path, fields = stored_run(launch.folder)
        if is_first_release(learned := Learned(stored_learned(path, fields))):
            return cls(cut, learned, first_release=True)
        return cls(cut, Learned(checked_field(path, fields.get("start", start), frozenset[str])))

    def rule(self, first_release: Rule, share: float = SHARE) -> Rule:
        """Return the rule to split by, given the one that the first release had for this task."""

        def current(train: list[Scene], val: list[Scene]) -> Split:
            return hold_out(train, val, self.cut, with_held_out(self.start, train), share)

        return first_release if self.first_release else current

    def scored(self, split: Split) -> list[Scene]:
        """Return the scenes to score. The first release's `val` may overlap what is learned."""
        if not self.first_release:
            return split.val
        scenes, learned = [*split.train, *split.val], Learned.of(split.train).after(self.start)
        parts = learned.unseen_parts(split.val, scenes, Origins(scenes), self.cut == "blocks")
        return list(chain(*parts)) if count_objects(chain(*parts)) else []

    def learned(self, split: Split, scored: Sequence[Scene]) -> frozenset[str]:
        """Return the record of what the model learns and is scored on, as its file keeps it."""
        whole = set(map(id, chain(split.train, scored)))
        divided = [*split.divided, *(scene for scene in split.val if id(scene) not in whole)]
        entries = Learned.of(split.train, scored, divided).after(self.start).entries
        return frozenset(entries if self.first_release else entries | {CURRENT_RULE})

    def checkpoint_fields(self, learned: frozenset[str]) -> dict[str, list[str]]:
        """Return what a checkpoint must keep, so that the resumed run splits its data alike."""
        start = {} if self.first_release else {"start": sorted(self.start.entries)}
        return {"learned": sorted(learned)} | start

    def tile_inputs(self, split: Split) -> dict[str, str]:
        """Return a checksum for each tile under a VRT, so that resuming can tell what changed."""
        images = dict.fromkeys(scene.require_image() for scene in (*split.train, *split.val))
        inputs: dict[str, str] = {}
        for image in () if self.first_release else images:
            for tile, fingerprint in tile_fingerprints(image).items():
                name = f"the tile {tile.name} under {image.name}"
                inputs[name] = inputs.get(name, "") + fingerprint
        return inputs


def no_score(figures: Sequence[str], reason: str = NO_SCORE) -> Evaluation:
    """Return an evaluation in which these figures are left empty, with the reason."""
    metrics = dict.fromkeys(figures) | {"images": 0, NO_SCORE_KEY: reason}
    return Evaluation(metrics, {}, [ReportSection("No score", reason)])


def stored_learned(path: Path, fields: Mapping[str, Any]) -> frozenset[str]:
    """Return the record of what the model at `path` has learned, given the file's fields."""
    return checked_field(path, fields.get("learned", ()), frozenset[str])
