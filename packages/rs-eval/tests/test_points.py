from dataclasses import replace

import numpy as np
import pytest
import torch

from rs_boxes import Detections, Objects, to_corners
from rs_eval import Evidence


def squares(centres, side):
    return torch.cat([centres, torch.tensor([side, side, 0.0]).expand(len(centres), 3)], 1)


@pytest.mark.parametrize("seed", range(5))
def test_points_are_claimed_by_distance_best_score_first(seed):
    torch.manual_seed(seed)
    true, centres, scores = torch.rand(30, 2) * 80, torch.rand(50, 2) * 80, torch.rand(50)
    truth = Objects.from_polygons(to_corners(squares(true, 10)), torch.zeros(30).long())
    found = Detections(squares(centres, 3), scores, torch.zeros(50).long())
    distances, free = np.full(50, np.nan), list(true)
    for row in scores.argsort(descending=True).tolist():
        gaps = [float((point - centres[row]).norm()) for point in free]
        if min(gaps) < 10:
            distances[row] = min(gaps)
            del free[np.argmin(gaps)]
    evidence = Evidence.of([found], [replace(truth, points=True)], 1)
    np.testing.assert_allclose(evidence.corner_errors, distances, atol=1e-4)
    assert evidence.right.tolist() == np.isfinite(distances).tolist()
