import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rs_imagery import resized

VALUES = np.random.default_rng(0).uniform(0.3, 0.7, (24, 36, 5))


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    ("dtype", "white", "bands", "error"),
    [
        ("uint8", 255, 3, 1.2),
        ("uint8", 255, 4, 1.2),
        ("uint16", 65535, 5, 0.6),
        ("float32", 1, 1, 1e-6),
    ],
)
def test_resizing_agrees_with_torch_for_any_bands_and_depth(method, dtype, white, bands, error):
    pixels = (VALUES[..., :bands] * white).astype(dtype)
    options = (
        {"mode": "nearest-exact"} if method == "nearest" else {"mode": method, "antialias": True}
    )
    tensor = torch.from_numpy(pixels.astype(float)).permute(2, 0, 1)[None]
    wanted = F.interpolate(tensor, (8, 72), **options)[0].permute(1, 2, 0).numpy()
    result = resized(pixels, 72, 8, method)
    assert (result.shape, result.dtype) == (wanted.shape, dtype)
    assert np.abs(result - wanted).max() < error


def test_bicubic_overshoot_does_not_wrap_around():
    edge = np.repeat([0, 65535], 4).astype(np.uint16)[None]
    assert (np.diff(resized(edge, 32, 1, "bicubic").astype(int)) >= 0).all()
