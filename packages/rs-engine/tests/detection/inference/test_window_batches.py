"""Which windows share a batch, and what happens when memory runs out."""

import numpy as np
import pytest
import torch

from rs_boxes import Detections
from rs_engine.detection.inference.window_batches import Look, WindowBatches
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_imagery import Raster

CPU = Hardware.choose("cpu", "float32")


def too_much(*_):
    return torch.empty(2**60, dtype=torch.uint8)


def looks_of(*sides):
    """Return square windows of these sides, each with its number in its first pixel."""
    rasters = [np.pad([[n]], (0, side - 1)).astype(np.uint8) for n, side in enumerate(sides, 1)]
    return [Look(raster := Raster.of(pixels), raster.extent(), 1) for pixels in rasters]


@pytest.mark.parametrize(("fitting", "batches"), [(9, [1, 4, 1]), (2, [1, 2, 2, 1])])
def test_windows_of_one_size_go_together_as_far_as_memory_allows(fitting, batches):
    seen = []

    def network(images):
        if len(images) > fitting:
            raise torch.OutOfMemoryError
        seen.append(len(images))
        return [
            Detections(torch.ones(1, 5), i[0, 0, :1].float(), torch.zeros(1)) for i in images
        ], [images]

    found = WindowBatches(network, CPU, 4 * 64**2).detect(looks_of(64, 64, 32, 64, 64, 64))
    assert [sight.found.scores.item() for sight in found] == [1, 2, 3, 4, 5, 6]
    assert seen == batches


def test_a_window_that_does_not_fit_names_the_setting():
    with pytest.raises(UsageError, match=r"more memory.*predict.window=256"):
        WindowBatches(too_much, CPU, 2**20).detect(looks_of(512, 512))
