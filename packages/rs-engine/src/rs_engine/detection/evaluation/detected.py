"""A model's detections on labelled scenes: what scoring and calibrating start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from rs_boxes import Detections, Objects
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.model import DetectionModel
from rs_eval import Evidence, Outlines, summarise_calibration
from rs_imagery import Scene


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
    def checksums(self) -> list[str]:
        return [scene.checksum() for scene in self.scenes]

    @cached_property
    def outlines(self) -> Outlines:
        return Outlines.of(self.found)

    @cached_property
    def evidence(self) -> Evidence:
        """Labels that never name a class cannot say whether its detections are right."""
        unlabelled = torch.tensor(self.unlabelled, dtype=torch.long)
        found = [own[~torch.isin(own.labels, unlabelled)] for own in self.found]
        return Evidence.of(found, self.truth, len(self.model.classes))

    def fit_calibration(self) -> Calibration | None:
        """None if these scenes are too little."""
        return Calibration.fit(self.evidence, self.checksums, self.model.conditions)

    def calibration_summary(self, calibration: Calibration | None) -> dict[str, Any]:
        if calibration:
            return calibration.summary(self.evidence, self.checksums, self.model.conditions)
        return summarise_calibration(self.evidence, [])
