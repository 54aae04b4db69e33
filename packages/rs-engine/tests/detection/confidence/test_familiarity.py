from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from scipy.spatial.distance import mahalanobis

from rs_engine.detection.confidence.familiarity import Familiarity, UsualAppearance
from rs_engine.detection.inference.appearance import Appearance, Survey, cells_of

MIXING = np.random.default_rng(0).normal(size=(6, 6))


def window(random, shift=0.0):
    mean = torch.tensor(random.normal(size=6) @ MIXING + shift)
    return Appearance(mean, torch.tensor(random.normal(size=(4, 6)) * 1e-3), 20)


def scene(random, shifts=(0,), side=30.0, chance=0.95, gsd=0.5):
    """Return a row of windows with five detections, and their probabilities."""
    boxes = torch.tensor([[50, 50, side * random.uniform(0.8, 1.2), side, 0]] * 5)
    regions = torch.tensor([[100.0 * n, 0, 100 * n + 100, 100] for n in range(len(shifts))])
    windows = [None if shift is None else window(random, shift) for shift in shifts]
    found = boxes, torch.full((5,), 0.9), torch.zeros(5).long()
    survey = Survey(*found, regions=regions, appearances=windows, gsd=gsd)
    return survey, np.full(5, chance * random.uniform(0.9, 1))


@pytest.fixture(scope="module", params=["training images", "calibration images alone"])
def familiarity(request):
    random = np.random.default_rng(1)
    usual = UsualAppearance.fit([window(random) for _ in range(200)])
    scenes = zip(*(scene(random) for _ in range(100)), strict=True)
    return Familiarity.fit(*scenes, 1, usual if request.param == "training images" else None)


def test_an_appearance_is_the_mean_and_spread_of_each_cell():
    has_data, maps = np.ones((16, 32), bool), [torch.randn(1, 3, 16, 40)]  # with padding
    cells = [maps[0][0, :, :, start : start + 16].flatten(1) for start in (0, 16)]
    each = [torch.cat([cell.mean(1), cell.std(1, correction=0)]) for cell in cells]
    whole = Appearance.of(cells_of(maps, (128, 256))[0], has_data)
    torch.testing.assert_close(whole.mean, (each[0] + each[1]) / 2)
    has_data[:, 16:] = False
    half_filled = Appearance.of(cells_of(maps, (128, 256))[0], has_data)
    torch.testing.assert_close(half_filled.mean, each[0], atol=1e-4, rtol=0)
    assert (whole.cells, half_filled.cells) == (2, 1)


def test_the_distance_is_that_of_mahalanobis():
    random = np.random.default_rng(2)
    windows = [window(random) for _ in range(2000)]
    means = np.array([w.mean.numpy() for w in windows])
    precision = np.linalg.inv(np.cov(means.T) + 0.0035 * np.diag(means.var(0)))
    expected = [mahalanobis(mean, means.mean(0), precision) ** 2 / 6 for mean in means[:9]]
    np.testing.assert_allclose(
        np.exp(UsualAppearance.fit(windows).distances(windows[:9])), expected, rtol=0.01
    )


def test_few_new_images_of_the_same_kind_are_unfamiliar(familiarity):
    random = np.random.default_rng(3)
    assert 0.92 <= np.mean([familiarity.judge(*scene(random)).share for _ in range(400)]) < 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shifts": [20]}, "colours and textures"),
        ({"chance": 0.6}, "less sure"),
        ({"chance": 0.4}, "finds nothing"),
        ({"side": 10}, "unusual sizes"),
        ({"gsd": 2}, "pixels are 2 m"),
    ],
)
def test_each_kind_of_change_is_caught_and_named(familiarity, change, cause):
    verdict = familiarity.judge(*scene(np.random.default_rng(4), **change))
    assert (verdict.share, cause in verdict.cause) == (0, True)


def test_only_the_strange_and_the_clouded_windows_are_unfamiliar(familiarity):
    survey, chances = scene(np.random.default_rng(5), shifts=[0, 20, 0, None])
    verdict = familiarity.judge(survey.moved(0, 0, 2).moved(0, 0, 0.5), chances)
    assert (verdict.share, verdict.unfamiliar[:, 0].tolist()) == (0.5, [100, 300])
    assert verdict.covers(np.array([[50, 9], [150, 9], [250, 9]])).tolist() == [True, False, True]
    assert familiarity.judge(survey, chances, shapely.box(25, 0, 125, 50)).share == 0.75
    assert (
        familiarity.judge(
            replace(survey, regions=survey.regions[:0], appearances=[]), chances
        ).share
        == 0
    )
