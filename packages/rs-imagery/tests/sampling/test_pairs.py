import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rs_imagery import PatchPairs, Raster, find_sharp_images


def noise(height, width):
    return np.random.default_rng(0).integers(60, 200, (height, width, 3), np.uint8)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("shape", [(200, 300), (60, 45), (7, 90), (1, 1)])
def test_a_coarse_patch_is_its_truth_shrunk_whatever_the_images_size(scale, shape):
    pairs = PatchPairs([Raster.of(noise(*shape))], 12, scale, 0.5, candidates=2, recolour=True)
    for index in range(4):
        coarse, sharp = pairs[index]
        assert (coarse.shape, sharp.shape) == ((3, 12, 12), (3, 12 * scale, 12 * scale))
        wanted = F.interpolate(sharp[None].float(), 12, mode="bicubic", antialias=True)[0]
        assert (coarse - wanted)[:, 2:-2, 2:-2].abs().max() < 1.1
        assert torch.equal(pairs[index][1], sharp)


def test_candidates_favour_detail():
    rasters = [Raster.of(noise(64, 64)), Raster.of(np.zeros((64, 64), np.uint8))]
    single, best_of_six = (PatchPairs(rasters, 8, 2, candidates=n) for n in (1, 6))
    assert 10 < sum(single[n][0].any() for n in range(40)) < 30
    assert sum(best_of_six[n][0].any() for n in range(40)) > 36


@pytest.mark.parametrize(
    "twins",
    [
        {"a_SRF_2_HR.png": "a_SRF_2_LR.png", "b_hr.png": None, "three.png": None},
        {"Set5_HR/a.png": "set5_lr/A.jpg"},
        {"tile_UL.png": None, "tile_LR.png": None},
    ],
)
def test_coarse_twins_are_paired_and_never_taken_for_the_truth(tmp_path, twins):
    for name in filter(None, [*twins, *twins.values()]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    wanted = {tmp_path / sharp: twin and tmp_path / twin for sharp, twin in twins.items()}
    assert find_sharp_images([tmp_path])[0] == wanted
    assert find_sharp_images(tmp_path.iterdir())[0] == wanted


def test_coarse_images_without_a_twin_are_passed_over_with_a_note(tmp_path):
    for name in ("GTmod12/a.png", "LRbicx2/a.png", "LR_bicubic/X3/ax3.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    sharp, (note,) = find_sharp_images([tmp_path])
    assert sharp == {tmp_path / "GTmod12/a.png": None}
    assert "marks 2 images as low resolution" in note


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_pairs_keep_any_bands_and_depth(dtype, white):
    pixels = (np.random.default_rng(0).uniform(0.3, 0.7, (60, 60, 5)) * white).astype(dtype)
    pairs = PatchPairs([Raster(pixels, 60, 60)], 12, 2, candidates=2, recolour=True)
    for coarse, sharp in map(pairs.__getitem__, range(4)):
        wanted = F.interpolate(sharp[None].float(), 12, mode="bicubic", antialias=True)[0]
        assert (coarse.shape, coarse.numpy().dtype) == ((5, 12, 12), dtype)
        assert (coarse.float() - wanted)[:, 2:-2, 2:-2].abs().max() < 1e-5 * white
