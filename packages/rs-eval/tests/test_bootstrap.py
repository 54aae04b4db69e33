import numpy as np
import pytest
import torch
from scipy.stats import ttest_1samp

from rs_boxes import Detections, Objects, to_corners
from rs_eval import Estimate, Outlines, Ranking, resample_map, score_detections


def scenes(images, error, seed=0):
    """Objects in a row, a few of them difficult, and detections `error` px astray."""
    torch.manual_seed(0)
    boxes = torch.tensor([[100.0 * n, 50, 40, 20, 0.3] for n in range(4)])
    truth = [
        Objects(boxes, torch.randint(3, (4,)), to_corners(boxes), torch.rand(4) < 0.2)
        for _ in range(images)
    ]
    torch.manual_seed(seed)
    spread = torch.tensor([error, error, 0, 0, 0])
    found = [Detections(boxes + torch.randn(4, 5) * spread, torch.rand(4), o.labels) for o in truth]
    return found, truth


def ranking(*arguments):
    found, truth = scenes(*arguments)
    return Ranking.of(Outlines.of(found), truth, 3)


@pytest.mark.parametrize(
    ("iou", "kind", "key"), [(0.5, "area", "map50_area"), (0.75, "eleven_point", "map75")]
)
def test_a_resample_scores_as_a_dataset_of_those_images_does(iou, kind, key):
    found, truth = scenes(6, 3)
    copies = np.array([[1] * 6, [0, 3, 0, 1, 2, 0], [0, 0, 6, 0, 0, 0]])
    expected = []
    for counts in copies:
        drawn = np.repeat(np.arange(6), counts)
        outlines = Outlines.of([found[n] for n in drawn])
        expected.append(score_detections(outlines, [truth[n] for n in drawn], "abc").summary()[key])
    assert ranking(6, 3).resampled(copies, iou, kind) == pytest.approx(expected)
    assert ranking(6, 3).mean_ap(iou, kind) == pytest.approx(expected[0])


def test_pairing_cancels_what_two_models_share():
    base, same, worse = (resample_map([ranking(30, error)], resamples=200) for error in (4, 4, 6))
    assert base.estimate().high - base.estimate().low > 0.1
    assert (same - base).estimate()[:3] == (0, 0, 0)
    assert (worse - base).estimate().high < 0


def test_an_estimate_is_the_mean_over_seeds():
    perfect, useless = ranking(30, 0), ranking(30, 500)
    assert resample_map([perfect, useless], resamples=100).estimate() == (0.5, 0.5, 0.5, [1, 0])


@pytest.mark.parametrize("by_seed", [[1, 1.15], [1, 1.2], [1, 2, 3], [2, 3, 4], [-2, -3, -4]])
def test_a_difference_must_pass_students_test_and_the_bootstrap(by_seed):
    mean = np.mean(by_seed)
    significant = ttest_1samp(by_seed, 0).pvalue < 0.05
    assert Estimate(mean, mean - 0.1, mean + 0.1, by_seed).differs_from_zero == significant
    assert not Estimate(mean, mean - 5, mean + 5, by_seed).differs_from_zero
