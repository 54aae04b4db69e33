from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rs_bench.uncertainty.shift import _ranked
from rs_boxes import Detections
from rs_eval import Evidence


def test_areas_count_the_misordered_pairs_and_no_image_is_judged_by_its_own_fold():
    found = Detections(torch.ones(4, 5), torch.tensor([0.9, 0.5, 0.7, 0.6]), torch.zeros(4).long())
    right = np.array([True, True, False, False])
    evidence = Evidence(found, np.array([0, 1, 0, 1]), right, np.zeros(4), np.ones((2, 1), int))

    def giving(*values):
        return SimpleNamespace(probabilities=lambda found: np.array(values))

    fit = SimpleNamespace(whole=giving(0.0, 0.4, 1, 0.1), without=[giving(0.9, 0, 0.5, 1)])
    row = _ranked(evidence, [0, None], [fit, fit])  # The probabilities are 0.9, 0.4, 0.5 and 0.1.
    assert (row["score"], row["with uncertainty"], row["wrong"]) == (0.5, 0.25, 2)
    assert row["ratio"]["value"] == pytest.approx(0.5)


def test_an_uncalibrated_model_is_refused(bench, untrained, tmp_path):
    assert "calibrated" in bench("shift", untrained("bayes-rcnn"), tmp_path, status=2).err
