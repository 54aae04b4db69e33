import struct
import zlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image

from rs_imagery import DataError, RasterStore, Reading, Window
from rs_imagery.rendering import FILL

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PICTURE = np.random.default_rng(0).integers(1, 256, size=(3, 90, 120), dtype=np.uint8)
RAMP = np.linspace(100, 2000, 400).round()[None, None].repeat(50, 1).astype(np.uint16)


def saved(path, bands, **profile):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


def shown(path, **reading):
    with RasterStore(reading=Reading(**reading)) as store:
        raster = store.open(path)
        return np.array(raster.view(raster.extent())).transpose(2, 0, 1), raster.rendering.note


@pytest.mark.parametrize(("dtype", "unit"), [("uint16", 1), ("uint16", 257), ("float32", 1 / 255)])
def test_a_picture_in_a_wider_type_is_the_same_picture(tmp_path, dtype, unit):
    pixels, note = shown(saved(tmp_path / "a.tif", (PICTURE.astype(float) * unit).astype(dtype)))
    assert np.array_equal(pixels, PICTURE)
    assert "8-bit picture" in note


@pytest.mark.parametrize("values", [RAMP, RAMP / 2047, RAMP.astype(np.int16) - 3000])
def test_deep_pixels_get_one_stretch_for_the_whole_image(tmp_path, values):
    pixels, note = shown(path := saved(tmp_path / "a.tif", values))
    assert pixels[0, 0] == pytest.approx(np.linspace(0, 255, 400), abs=2.5)
    assert "stretched" in note
    with RasterStore() as store:
        dark = np.array(store.open(path).view(Window(20, 0, 40, 50)))
    assert np.array_equal(dark[..., 0], pixels[0, :, 20:60])


def test_a_models_levels_hold_unless_the_image_is_in_other_units(tmp_path):
    levels = ((0, 4000),) * 3
    pixels, note = shown(saved(tmp_path / "a.tif", RAMP), levels=levels)
    assert (pixels[0, 0, -1], note) == (128, "")
    pixels, note = shown(saved(tmp_path / "b.tif", RAMP / 2047), levels=levels)
    assert (pixels[0, 0, -1], "unlike the training" in note) == (255, True)
    assert np.array_equal(shown(saved(tmp_path / "c.tif", PICTURE), levels=levels)[0], PICTURE)


@pytest.mark.parametrize(("hole", "nodata"), [(-9999, -9999), (np.nan, None), (np.inf, None)])
def test_nodata_is_neutral_and_does_not_bend_the_stretch(tmp_path, hole, nodata):
    values = RAMP.astype(np.float32)
    values[:, :20] = hole
    pixels, _ = shown(saved(tmp_path / "a.tif", values, nodata=nodata))
    assert (pixels[:, :20].T == FILL).all()
    assert pixels[0, 30] == pytest.approx(np.linspace(0, 255, 400), abs=2.5)


def test_a_picture_in_a_wider_type_is_not_blackened_by_a_models_levels(tmp_path):
    path = saved(tmp_path / "a.tif", PICTURE.astype(np.uint16))
    assert np.array_equal(shown(path, levels=((300, 1600),) * 3)[0], PICTURE)


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_hides(tmp_path, internal):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal),
        rasterio.open(saved(tmp_path / "a.tif", PICTURE), "r+") as file,
    ):
        file.write_mask(PICTURE[0] > 99)
    wanted = np.where(PICTURE[0] > 99, PICTURE, np.reshape(FILL, (3, 1, 1)))
    assert np.array_equal(shown(tmp_path / "a.tif")[0], wanted)


def test_white_stays_white_where_255_is_called_nodata(tmp_path):
    assert (shown(saved(tmp_path / "a.tif", PICTURE | 255, nodata=255))[0] == 255).all()


def test_bands_are_chosen_and_alpha_hides_unless_it_is_chosen(tmp_path):
    bands = np.vstack([PICTURE, PICTURE[:1] * (np.arange(120) >= 10)]).astype(np.uint8)
    path = saved(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes")
    assert (shown(path)[0][..., :10].T == FILL).all()
    assert np.array_equal(shown(path, bands=(4, 2, 1))[0], bands[[3, 1, 0]])
    assert np.array_equal(shown(path, bands=(2,))[0][..., 10:], bands[[1, 1, 1], :, 10:])
    with pytest.raises(DataError, match="no band 5"):
        shown(path, bands=(5, 2, 1))


@pytest.mark.parametrize(("name", "driver"), [("a.jp2", "JP2OpenJPEG"), ("a.VRT", "VRT")])
def test_jpeg_2000_and_vrt(tmp_path, name, driver):
    lossless = {"quality": 100, "reversible": True} if name == "a.jp2" else {}
    rasterio.shutil.copy(saved(tmp_path / "b.tif", PICTURE), tmp_path / name, driver, **lossless)
    assert np.array_equal(shown(tmp_path / name)[0], PICTURE)


@pytest.mark.parametrize(
    ("band", "source", "message"),
    [
        ("", "absent.tif", "no file here"),
        ("", "/vsimem/b.tif", "no file here"),
        ("", "a.vrt", "VRTs deep"),
        ("", "notes.txt", "not a readable image"),
        ('subClass="VRTRawRasterBand"', "notes.txt", "no plain mosaic"),
    ],
)
def test_a_vrt_may_only_join_local_images(tmp_path, band, source, message):
    (tmp_path / "notes.txt").write_text("private")
    (tmp_path / "a.vrt").write_text(
        f'<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand dataType="Byte" {band}>'
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(DataError, match=message):
        shown(tmp_path / "a.vrt")


@pytest.mark.parametrize(("side", "message"), [(900_000, "250,000"), (200_000, "not a readable")])
def test_a_header_that_claims_an_absurd_size_is_refused(tmp_path, side, message):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(DataError, match=message):
        shown(path)
