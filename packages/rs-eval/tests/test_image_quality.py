import math

import numpy as np
import pytest
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from rs_eval import Quality, image_quality


@pytest.mark.parametrize("border", [0, 2, 4])
def test_both_measures_match_scikit_image(border):
    random = np.random.default_rng(border)
    truth = random.integers(256, size=(9, 12, 3)).repeat(4, 0).repeat(4, 1).astype(np.uint8)
    image = (truth + random.normal(3, 20, truth.shape)).clip(0, 255).astype(np.uint8)
    x, y = (rgb2ycbcr(i)[border : 36 - border, border : 48 - border, 0] for i in (truth, image))
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    assert image_quality(image, truth, border) == pytest.approx(
        (
            peak_signal_noise_ratio(x, y, data_range=255),
            structural_similarity(x, y, data_range=255, **wang),
        )
    )


def test_equal_images_and_ones_too_small():
    image = np.full((15, 15, 3), 9, np.uint8)
    assert image_quality(image, image, 2) == (math.inf, pytest.approx(1))
    with pytest.raises(ValueError, match="11 px"):
        image_quality(image, image, 3)


def test_a_blank_part_does_not_lift_the_pooled_psnr():
    truth = np.random.default_rng(0).integers(256, size=(40, 20, 3), dtype=np.uint8)
    image = np.vstack([truth[:20], truth[20:] // 2])
    parts = [image_quality(image[half], truth[half]) for half in (np.s_[:20], np.s_[20:])]
    assert Quality.pooled(parts).psnr == pytest.approx(image_quality(image, truth).psnr)
