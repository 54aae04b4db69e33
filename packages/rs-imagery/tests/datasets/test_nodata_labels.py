"""An object is ignored if it lies where its image has no data."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
import torch
from PIL import Image
from rasterio import Affine

from rs_boxes import Objects
from rs_imagery import Dataset, Scene
from rs_imagery.datasets import nodata_labels
from rs_imagery.datasets.nodata_labels import ignore_missing_data
from rs_imagery.datasets.scene import scenes_within

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

# In an image of 120 × 40 pixels whose columns 40 to 80 have no data: clear of those, a third on
# them, two thirds, wholly, and outside the image.
LEFTS, LOST = (5, 28, 34, 50, 130), [False, False, True, True, False]
VALID = np.broadcast_to(np.arange(120) // 40 != 1, (40, 120))


def labelled(image, lefts=LEFTS, top=10):
    polygons = torch.tensor(
        [shapely.box(x, top, x + 18, top + 9).exterior.coords[:4] for x in lefts]
    )
    objects = Objects.from_polygons(polygons, torch.zeros(len(lefts), dtype=torch.long))
    return Dataset(image.parent, ("hut",), {"all": [Scene("a", image, objects)]})


def raster(path, values, mask=None, driver="GTiff", **profile):
    height, width = values.shape
    profile |= {"dtype": values.dtype, "transform": Affine(2, 0, 0, 0, -2, 0)}
    with rasterio.open(path, "w", driver, width, height, 1, **profile) as file:
        file.write(values, 1)
        if mask is not None:
            file.write_mask(mask)


def mosaic(path):
    raster(path.with_name("tile.tif"), np.full((40, 40), 99, np.uint8))
    sources = "".join(
        '<SimpleSource><SourceFilename relativeToVRT="1">tile.tif</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="40" ySize="40"/>'
        f'<DstRect xOff="{x}" yOff="0" xSize="40" ySize="40"/></SimpleSource>'
        for x in (0, 80)
    )
    path.write_text(
        '<VRTDataset rasterXSize="120" rasterYSize="40"><VRTRasterBand dataType="Byte" band="1">'
        f"{sources}</VRTRasterBand></VRTDataset>"
    )


def masked_jpeg(path):
    raster(source := path.with_suffix(".tif"), GREY, VALID)
    rasterio.shutil.copy(source, path, driver="JPEG")
    path.with_name(f"{path.name}.aux.xml").unlink(missing_ok=True)


GREY = VALID * np.uint8(99)
SEA = np.random.default_rng(0).integers(300, 900, VALID.shape, np.uint16)
WRITERS = {
    "8-bit.tif": lambda path: raster(path, GREY, nodata=0),
    "float.tif": lambda path: raster(path, np.where(VALID, 0.5, -9999), nodata=-9999),
    "undeclared.tif": lambda path: raster(path, np.where(VALID, SEA, -999.9)),
    "nan.tif": lambda path: raster(path, np.where(VALID, SEA, np.nan)),
    "mask over data.tif": lambda path: raster(path, SEA, VALID),
    "mask.tif": lambda path: raster(path, GREY, VALID),
    "alpha.png": lambda path: Image.fromarray(np.dstack([GREY] * 3 + [GREY // 99 * 255])).save(
        path
    ),
    "colour.png": lambda path: Image.fromarray(GREY).save(path, transparency=0),
    "mask.jpg": masked_jpeg,
    "gap.vrt": mosaic,
}


@pytest.mark.parametrize("name", WRITERS)
def test_objects_mostly_on_missing_pixels_become_ignored_regions(tmp_path, name):
    WRITERS[name](tmp_path / name)
    dataset = ignore_missing_data(labelled(tmp_path / name))
    objects = dataset.splits["all"][0].objects
    assert objects.ignore.tolist() == objects.crowds.tolist() == LOST
    assert "applies to 2 objects" in dataset.notes[0]


def test_a_labelled_area_is_tested_at_its_position_in_the_image(tmp_path):
    raster(path := tmp_path / "a.tif", GREY, nodata=0)
    area = shapely.box(27, 5, 120, 40)
    dataset = labelled(path).with_scenes(lambda scene: scenes_within(scene, area, (120, 40)))
    assert ignore_missing_data(dataset).splits["all"][0].objects.ignore.tolist() == LOST[1:4]


def test_a_huge_raster_is_read_only_under_its_objects(tmp_path):
    profile = {"dtype": "uint8", "nodata": 0, "tiled": True, "sparse_ok": True}
    with rasterio.open(
        path := tmp_path / "a.tif", "w", "GTiff", 20000, 20000, 1, **profile
    ) as file:
        file.write(np.full((40, 40), 99, np.uint8), 1, window=((19440, 19480), (1000, 1040)))
    dataset = ignore_missing_data(labelled(path, (19000, 1015, 5), top=19450))
    assert dataset.splits["all"][0].objects.ignore.tolist() == [True, False, True]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_a_plain_image_is_not_opened(tmp_path, monkeypatch, suffix):
    Image.new("RGB", (120, 40)).save(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(nodata_labels, "open_validity", None)
    assert ignore_missing_data(dataset := labelled(path)) is dataset


def test_an_unreadable_image_is_left_to_be_reported_later(tmp_path):
    (path := tmp_path / "a.tif").write_bytes(b"")
    assert ignore_missing_data(dataset := labelled(path)) is dataset


def test_a_saturated_ship_keeps_its_label(tmp_path):
    values = SEA.copy()
    values[10:19, 50:68] = 65535
    raster(path := tmp_path / "a.tif", values)
    assert ignore_missing_data(dataset := labelled(path)) is dataset


@pytest.mark.parametrize("nodata", [None, 0])
def test_no_fill_is_looked_for_where_objects_lie_on_varied_pixels(tmp_path, monkeypatch, nodata):
    raster(path := tmp_path / "a.tif", SEA, nodata=nodata)
    monkeypatch.setattr(nodata_labels, "open_validity", None)
    assert ignore_missing_data(dataset := labelled(path)) is dataset
