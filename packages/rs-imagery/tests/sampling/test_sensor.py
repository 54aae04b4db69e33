import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from rs_imagery import PatchPairs, Raster, shrunk
from rs_imagery.sampling.patch_pairs import PartlyDegraded
from rs_imagery.sampling.sensor import Sensor

SHARP = np.random.default_rng(0).integers(60, 200, (24, 32, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def captured(**losses):
    return Sensor(**losses).capture(SHARP, 2, np.random.default_rng(1)).astype(float)


def test_a_perfect_sensor_only_shrinks():
    assert np.array_equal(captured(), shrunk(SHARP, 2))


def test_blur_is_in_coarse_pixels_and_noise_in_values():
    blurred = shrunk(gaussian_filter(SHARP.astype(float), (2, 2, 0)).round().astype(np.uint8), 2)
    assert np.abs(captured(blur=1) - blurred)[3:-3, 3:-3].mean() < 1
    assert (captured(noise=3) - captured()).std() == pytest.approx(3, rel=0.05)


def test_compression_loses_more_at_a_lower_quality_and_shifts_nothing():
    errors = [
        np.abs((captured(quality=q) - captured()) @ [0.3, 0.59, 0.11]).mean() for q in (95, 30)
    ]
    assert errors[0] < 2 < errors[1]


def test_only_the_degraded_share_of_the_pairs_changes():
    mixed = PartlyDegraded(clean := PatchPairs([Raster.of(SHARP)], 16, 2), 0.25)
    assert all(clean[n][1].equal(mixed[n][1]) for n in range(20))
    changed = [not clean[n][0].equal(mixed[n][0]) for n in range(20)]
    assert changed == [mixed[n][2].item() for n in range(20)] == [0, 0, 0, 1] * 5
