"""Distillation as a task for the training loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bayes_rcnn.distillation.settings import DistilSettings
from rs_backbones import Distiller
from rs_boxes import Objects
from rs_engine.config.model_file import BACKBONE_KIND, write_model
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.hold_out import no_score
from rs_engine.reports.page import ReportSection
from rs_engine.task import Evaluation
from rs_imagery import Augmentation, GridWindows, Raster

_BATCHES, _BATCH = 16, 4  # for measuring the teacher's channels, and for scoring


class DistilTask:
    """Trains a student backbone to give a teacher's maps on windows of unlabelled images."""

    def __init__(
        self,
        model: Distiller,
        train: Sequence[Raster],
        val: Sequence[Raster],
        settings: DistilSettings,
        hardware: Hardware,
        learned: frozenset[str],
    ) -> None:
        self.model, self.settings, self.hardware = hardware.place_model(model), settings, hardware
        self.samples, self.val, self.learned = self._windows(train), val, sorted(learned)
        with hardware.autocast():
            model.standardise(map(self._pixels, _first_batches(self.samples)))

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        """Return the student's mean squared error at each stride."""
        errors = self.model(self._pixels(batch))
        return {f"stride_{stride}": error for stride, error in errors.items()}

    def save(self, path: Path) -> None:
        """Write the student alone, as a backbone's file."""
        name, settings = self.settings.model.student, self.settings.model_dump(mode="json")
        write_model(
            path,
            self.model.student.body,
            BACKBONE_KIND,
            name=name,
            settings=settings,
            learned=self.learned,
        )

    @torch.no_grad()
    def evaluate(self) -> Evaluation:
        """Measure the share of the teacher's variance that the student explains."""
        if not self.val:
            return no_score(["explained_variance"])
        with self.hardware.autocast():
            errors = [self.losses(batch, 1) for batch in _first_batches(self._windows(self.val))]
        explained = {n: 1 - sum(float(e[n]) for e in errors) / len(errors) for n in errors[0]}
        text = (
            "The figures above are the share of the teacher's variance that the student explains "
            f"at each stride, on {_BATCHES * _BATCH} windows of the held-out images."
        )
        sections = [ReportSection("Agreement with the teacher", text)]
        return Evaluation({"explained_variance": explained}, explained, sections)

    def _windows(self, rasters: Sequence[Raster]) -> GridWindows:
        data = self.settings.data
        nothing = Objects.from_polygons(torch.zeros(0, 4, 2), torch.zeros(0, dtype=torch.long))
        augmentation = Augmentation(True, data.rotation, data.scale_jitter, data.light_jitter)
        scenes = [(raster, nothing) for raster in rasters]
        return GridWindows(
            scenes, data.window, 0, data.scale, augmentation, self.settings.train.seed
        )

    def _pixels(self, batch: list[Any]) -> Tensor:
        return self.hardware.place_images(torch.stack([pixels for pixels, _ in batch]))


def _first_batches(windows: GridWindows) -> list[list[Any]]:
    return [[windows[n * _BATCH + m] for m in range(_BATCH)] for n in range(_BATCHES)]
