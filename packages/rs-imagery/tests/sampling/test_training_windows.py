import pickle

import numpy as np
import pytest
import rasterio
import torch

from rs_boxes import Objects, box_iou, box_mask, from_corners, paired_iou, to_corners
from rs_imagery import (
    Augmentation,
    GridWindows,
    RandomWindows,
    Raster,
    RasterStore,
    Reading,
    read_dataset,
    write_demo_dataset,
)
from rs_imagery.sampling.cutting import Cut

EVERYTHING = Augmentation(flips=True, rotation=0.7, scale_jitter=0.3, light_jitter=0.1)


def scene(boxes, labels=None, size=(300, 400)):
    """White boxes on black."""
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 5)
    labels = torch.tensor(labels or [0] * len(boxes), dtype=torch.long)
    pixels = box_mask(boxes, *size).numpy().astype(np.uint8) * 255
    return Raster.of(pixels), Objects.from_polygons(to_corners(boxes), labels)


@pytest.mark.parametrize("scale", [0.6, 1, 1.7])
def test_labels_stay_on_their_pixels(scale):
    scenes = [scene([[100, 120, 70, 26, 0.5], [220, 170, 50, 30, -1.1]])]
    windows = RandomWindows(scenes, 160, 0, scale, EVERYTHING)
    shared = either = 0
    for index in range(30):
        pixels, objects = windows[index]
        white, marked = pixels[2] > 150, box_mask(objects.boxes, 160, 160)
        shared, either = shared + (white & marked).sum(), either + (white | marked).sum()
        assert (paired_iou(from_corners(objects.polygons), objects.boxes) > 0.999).all()
    assert shared / either > 0.97


def test_an_unturned_cut_is_the_scenes_own_pixels():
    pixels = np.random.default_rng(0).integers(256, size=(50, 60, 3), dtype=np.uint8)
    raster = Raster.of(pixels)
    assert np.array_equal(Cut(30, 20, 16).pixels(raster), pixels[12:28, 22:38])
    flipped = Cut(30, 20, 16, angle=np.pi, mirror=True).pixels(raster)
    assert np.array_equal(flipped, pixels[12:28, 22:38][::-1])


def test_an_object_mostly_outside_is_ignored():
    _, objects = scene([[x, 50, 20, 10, 0] for x in (50, 95, 97, 115)])
    assert Cut(50, 50, 100).objects(objects).ignore.tolist() == [False, False, True]


def test_a_sample_depends_only_on_seed_and_index():
    def pixels(seed, order):
        windows = RandomWindows([scene([[100, 120, 70, 26, 0.5]])], 128, 0, 1, EVERYTHING, seed)
        return {index: windows[index][0] for index in order}

    assert torch.equal(pixels(1, [3, 4])[4], pixels(1, [4])[4])
    assert not torch.equal(pixels(1, [4])[4], pixels(2, [4])[4])


def test_an_epoch_visits_every_window_once():
    numbered = np.arange(12, dtype=np.uint8).reshape(3, 4).repeat(32, 0).repeat(32, 1)
    windows = GridWindows([(Raster.of(numbered), scene([])[1])], 32, 0)
    first, second = ([int(windows[12 * e + n][0].max()) for n in range(12)] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


def test_rare_classes_and_empty_images_are_both_seen():
    common = scene([[20 + 9 * n, 50, 8, 4, 0] for n in range(40)])
    windows = RandomWindows([common, scene([[99, 99, 8, 4, 0]], [1]), scene([])], 64, 0)
    seen = [set(windows[index][1].labels.tolist()) for index in range(300)]
    assert 0.15 < seen.count({1}) / 300 < 0.3
    assert 0.08 < seen.count(set()) / 300 < 0.2


def test_an_object_longer_than_the_window_is_still_learned():
    windows = RandomWindows([scene([[200, 150, 350, 40, 0.3]])], 128, 0)
    assert sum(int((~windows[index][1].ignore).sum()) for index in range(20)) > 10


def test_demo_scenes_are_seeded_and_varied(tmp_path):
    write_demo_dataset(tmp_path / "a", train=14, val=1)
    write_demo_dataset(tmp_path / "b", train=1, val=1)
    a, b = (read_dataset(tmp_path / name) for name in "ab")
    assert a.splits["train"][0].image.read_bytes() == b.splits["train"][0].image.read_bytes()
    assert len({s.image.read_bytes() for scenes in a.splits.values() for s in scenes}) == 15
    assert a.classes == ("court", "plane", "ship", "vehicle")
    for demo in a.splits["train"]:
        assert (box_iou(demo.objects.boxes, demo.objects.boxes).triu(1) < 0.1).all()


def test_only_upright_squares_stay_upright_when_the_window_turns():
    shapes = [(20, 20, 0.0), (20, 20, 0.6), (30, 10, 0.0)]
    boxes = [[150 + n, 150, *shape] for shape in shapes for n in range(20)]
    windows = GridWindows(
        [scene(boxes, sorted([0, 1, 2] * 20))], 400, 0, 1, Augmentation(rotation=1)
    )
    objects = windows[0][1]
    tilts = (2 * objects.boxes[::20, 4]).sin().abs()
    assert tilts[0] < 1e-5 < 0.05 < tilts[2]
    assert windows.round == [0]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("kind", ["16-bit file", "float array"])
def test_five_bands_reach_the_network_at_full_depth(tmp_path, kind):
    """Each band is a plane, which bilinear sampling keeps. The label tells how it was turned."""

    def planes(x, y):
        slopes = [(90, 7), (5, 80), (40, 50), (70, 21), (13, 60)]
        return np.stack([1000 + across * (x - 0.5) + down * (y - 0.5) for across, down in slopes])

    image = planes(*(np.mgrid[:400, :400] + 0.5)[::-1])
    if kind == "16-bit file":
        with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 400, 400, 5, dtype="uint16") as file:
            file.write(image.astype(np.uint16))
        image = tmp_path / "a.tif"
    highs = np.array([50_000, 52_000, 54_000, 56_000, 58_000])
    objects = scene([[200, 200, 30, 16, 0.3]])[1]
    reading = Reading(ranges=tuple((500, high) for high in highs), full_depth=True)
    with RasterStore(reading=reading) as store:
        windows = RandomWindows([(store.given(image), objects)], 64, 0, 1, EVERYTHING)
        windows.OBJECT_SHARE = 1
        samples = [pickle.loads(pickle.dumps(windows))[index] for index in range(4)]
    for pixels, moved in samples:
        assert (pixels.shape, pixels.dtype) == ((5, 64, 64), torch.float32)
        assert min(len(band.unique()) for band in pixels) > 256
        corners = np.column_stack([moved.polygons[0].numpy(), np.ones(4)])
        back = np.linalg.lstsq(corners, objects.polygons[0].numpy(), rcond=None)[0]
        rows, columns = np.mgrid[:64, :64].reshape(2, -1) + 0.5
        x, y = (np.column_stack([columns, rows, np.ones(64**2)]) @ back).T
        unlit = (planes(x, y) - 500) / (highs[:, None] - 500)
        seen = pixels.flatten(1).numpy()
        gamma, log_gain = np.polyfit(np.log(unlit).ravel(), np.log(seen).ravel(), 1)
        assert 1e-3 < abs(np.log(gamma)) < np.log(1.1)
        # One step of 8 bits is 0.004.
        assert np.abs(seen - unlit**gamma * np.exp(log_gain)).max() < 3e-4


def test_light_jitter_changes_every_depth_alike():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(2, 2)
    shares = []
    for pixels, white in ((grey, 255), (grey * np.uint16(257), 65535), (grey / 255, 1)):
        scenes = [(Raster(pixels, 16, 16), scene([])[1])]
        windows = GridWindows(scenes, 16, 0, 1, Augmentation(flips=False, light_jitter=0.5))
        shares.append(windows[0][0].numpy() / white)
    assert np.abs(shares[0][0] - grey[..., 0] / 255).max() > 0.02
    assert np.ptp(shares, axis=0).max() < 0.51 / 255
