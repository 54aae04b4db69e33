"""A model's detections on labelled scenes: what scoring and calibrating start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import torch

from rs_boxes import Detections, Objects
from rs_engine.detection.calibration import Calibration
from rs_engine.detection.model import DetectionModel
from rs_eval import Evidence, Outlines, summarise_calibration
from rs_imagery import Scene, overlapping


@dataclass(frozen=True)
class Detected:
    """The three lists have an entry for each scene."""

    model: DetectionModel
    found: Sequence[Detections]
    truth: Sequence[Objects]
    scenes: Sequence[Scene]
    classes: tuple[str, ...]  # the model's, then any others of the dataset
    unlabelled: tuple[int, ...] = ()  # the model's classes that the dataset does not have

    @cached_property
    def learned(self) -> list[bool]:
        """Which scenes the model was trained on, in whole or in part."""
        return overlapping(self.scenes, self.model.learned)

    @cached_property
    def footprints(self) -> list[str]:
        return [scene.footprint() for scene in self.scenes]

    @cached_property
    def outlines(self) -> Outlines:
        return Outlines.of(self.found)

    @cached_property
    def evidence(self) -> Evidence:
        """Labels that never name a class cannot say whether its detections are right."""
        unlabelled = torch.tensor(self.unlabelled, dtype=torch.long)
        found = [own[~torch.isin(own.labels, unlabelled)] for own in self.found]
        return Evidence.of(found, self.truth, len(self.model.classes))

    def calibrated(self) -> "Detected | None":
        """With the model calibrated on the scenes that it did not learn, if those are enough."""
        new = [not learned for learned in self.learned]
        if not any(new):
            return None
        lists = {n: [*compress(getattr(self, n), new)] for n in ("found", "truth", "scenes")}
        own = replace(self, **lists)  # type: ignore[arg-type]
        calibration = Calibration.fit(own.evidence, own.footprints, self.model.conditions)
        model = replace(self.model, calibration=calibration)
        return replace(own, model=model) if calibration else None

    def calibration_summary(self) -> dict[str, Any]:
        if calibration := self.model.calibration:
            return calibration.summary(self.evidence, self.footprints, self.model.conditions)
        return summarise_calibration(self.evidence, [])
