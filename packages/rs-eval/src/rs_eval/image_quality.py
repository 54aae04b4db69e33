"""PSNR and SSIM as the super-resolution literature reports them: on luma, without the border."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SSIM_WINDOW = 11
"""The side of SSIM's Gaussian window, in pixels. A smaller image cannot be scored."""

_PEAK = 255
_LUMA = np.array([65.481, 128.553, 24.966]) / 255  # BT.601, from 16 to 235, as in MATLAB
_GAUSSIAN = np.exp(-((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) ** 2) / (2 * 1.5**2))
_C1, _C2 = (0.01 * _PEAK) ** 2, (0.03 * _PEAK) ** 2

Plane = NDArray[np.float64]


class Quality(NamedTuple):
    """How close an image is to the true one.

    Attributes:
        psnr: The peak signal-to-noise ratio in decibels. It is infinite for equal images.
        ssim: The structural similarity, which is 1 for equal images.
    """

    psnr: float
    ssim: float

    @classmethod
    def pooled(cls, parts: Sequence["Quality"]) -> "Quality":
        """Return the quality of an image that was scored in parts of equal size.

        The squared errors are averaged, and not the decibels.
        """
        error, ssim = np.mean([(10 ** (-part.psnr / 10), part.ssim) for part in parts], 0).tolist()
        return cls(_decibels(error), ssim)


def image_quality(image: NDArray[np.uint8], truth: NDArray[np.uint8], border: int = 0) -> Quality:
    """Return the PSNR and SSIM of an RGB image (H, W, 3) against the true one.

    `border` pixels are left out on each side. Papers use as many as the factor of enlargement.
    """
    height, width, _ = truth.shape
    if image.shape != truth.shape or min(height, width) < SSIM_WINDOW + 2 * border:
        raise ValueError(f"Give images of equal size, at least {SSIM_WINDOW} px inside the border.")
    inner = np.s_[border : height - border, border : width - border]
    x, y = (16 + pixels[inner] @ _LUMA for pixels in (image, truth))
    return Quality(_decibels(float(np.mean(((x - y) / _PEAK) ** 2))), _ssim(x, y))


def _decibels(error: float) -> float:
    return -10 * math.log10(error) if error else math.inf


def _ssim(x: Plane, y: Plane) -> float:
    """Return Eq. 13 of Wang et al. 2004, averaged over every position where the window fits."""
    mean_x, mean_y = _blurred(x), _blurred(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = _blurred(x * y) - product, _blurred(x * x + y * y) - squares
    numerator = (2 * product + _C1) * (2 * covariance + _C2)
    return float(np.mean(numerator / ((squares + _C1) * (variances + _C2))))


def _blurred(plane: Plane) -> Plane:
    for axis in (0, 1):
        windows = np.lib.stride_tricks.sliding_window_view(plane, SSIM_WINDOW, axis)
        plane = windows @ (_GAUSSIAN / _GAUSSIAN.sum())
    return plane
