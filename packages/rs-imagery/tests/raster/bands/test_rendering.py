import struct
import zlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
from PIL import Image

from rs_imagery import DataError, RasterStore, Reading, Window, write_enlarged
from rs_imagery.raster.bands.rendering import FILL, open_validity, pooled_ranges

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
        return raster.read(raster.extent()).transpose(2, 0, 1), raster.rendering.note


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
        dark = np.array(store.open(path).read(Window(20, 0, 40, 50)))
    assert np.array_equal(dark[..., 0], pixels[0, :, 20:60])


def test_a_models_ranges_hold_unless_the_image_is_in_other_units(tmp_path):
    ranges = ((0, 4000),) * 3
    pixels, note = shown(saved(tmp_path / "a.tif", RAMP), ranges=ranges)
    assert (pixels[0, 0, -1], note) == (128, "")
    pixels, note = shown(saved(tmp_path / "b.tif", RAMP / 2047), ranges=ranges)
    assert (pixels[0, 0, -1], "unlike those of" in note) == (255, True)
    assert np.array_equal(shown(saved(tmp_path / "c.tif", PICTURE), ranges=ranges)[0], PICTURE)


@pytest.mark.parametrize(("hole", "nodata"), [(-9999, -9999), (np.nan, None), (np.inf, None)])
def test_nodata_is_neutral_and_does_not_bend_the_stretch(tmp_path, hole, nodata):
    values = RAMP.astype(np.float32)
    values[:, :20] = hole
    pixels, _ = shown(saved(tmp_path / "a.tif", values, nodata=nodata))
    assert (pixels[:, :20].T == FILL).all()
    assert pixels[0, 30] == pytest.approx(np.linspace(0, 255, 400), abs=2.5)


def test_a_picture_in_a_wider_type_is_not_blackened_by_a_models_ranges(tmp_path):
    path = saved(tmp_path / "a.tif", PICTURE.astype(np.uint16))
    assert np.array_equal(shown(path, ranges=((300, 1600),) * 3)[0], PICTURE)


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
    bands = np.vstack([PICTURE, np.full((1, 90, 120), 255) * (np.arange(120) >= 10)]).astype(
        np.uint8
    )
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
        ("", "absent.tif", "not a local file"),
        ("", "/vsimem/b.tif", "not a local file"),
        ("", "a.vrt", "VRTs deep"),
        ("", "notes.txt", "not a readable image"),
        ('subClass="VRTRawRasterBand"', "notes.txt", "more than join image files"),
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


def validity(path, window):
    with open_validity(path) as valid_in:
        return valid_in and valid_in(window)


@pytest.mark.parametrize(
    ("dtype", "unit", "fills"),
    [
        ("int16", 1, [-9999]),
        ("int16", 5, [-9999, -32768]),
        ("int16", 1, [-1]),
        ("int16", 1, [32767]),
        ("uint16", 1, [65535]),
        ("uint16", 20, [65535]),
        ("float32", 1 / 2047, [-3.4e38]),
        ("float32", 1, [-9999, 9.96921e36]),
        ("float64", 1, [-1.7e308, 65535]),
    ],
)
def test_undeclared_nodata_is_neutral_and_does_not_bend_the_stretch(tmp_path, dtype, unit, fills):
    values = (RAMP.repeat(3, 0) * float(unit)).astype(dtype)
    values[:, :15], values[:, 15:30] = fills[0], fills[-1]
    values[1, 30] = fills[0]  # The bands' edges seldom agree.
    pixels, _ = shown(path := saved(tmp_path / "a.tif", values))
    assert (pixels[:, :31].T == FILL).all()
    assert pixels[0, 40] == pytest.approx(np.linspace(0, 255, 400), abs=2.5)
    assert validity(path, Window(0, 0, 400, 50)).sum(1).tolist() == [0] * 31 + [400] * 19


@pytest.mark.parametrize(
    "values",
    [
        (RAMP * 40.0).clip(0, 65535).astype(np.uint16),
        np.where(RAMP > 1800, 255, PICTURE[0, 0, 0] // 4 + RAMP // 99).astype(np.uint16) * 257,
        np.where(RAMP > 1800, 2047, RAMP // 9).astype(np.uint16),
    ],
    ids=["saturated", "white in a picture", "bright objects"],
)
def test_the_brightest_pixels_are_not_taken_for_nodata(tmp_path, values):
    assert (shown(saved(tmp_path / "a.tif", values))[0][..., -30:] == 255).all()


@pytest.mark.parametrize(
    ("dtype", "value", "profile"),
    [
        ("uint8", 0, {"nodata": 0}),
        ("uint8", 255, {"nodata": 255}),
        ("uint8", 0, {"photometric": "rgb", "alpha": "yes"}),
        ("uint16", 7, {"nodata": 7}),
        ("uint16", 65535, {}),
        ("int16", -9999, {}),
        ("float32", np.nan, {}),
    ],
)
def test_an_image_of_only_nodata_is_refused(tmp_path, dtype, value, profile):
    path = saved(tmp_path / "a.tif", np.full((4, 40, 50), value, dtype), **profile)
    with RasterStore() as store, pytest.raises(DataError, match=r"a\.tif holds only nodata"):
        store.given(path)


@pytest.mark.parametrize(("dtype", "fill", "nodata"), [("uint8", 0, 0), ("int16", -9999, None)])
def test_a_little_data_between_the_sampled_patches_is_found(
    tmp_path, monkeypatch, dtype, fill, nodata
):
    monkeypatch.setattr("rs_imagery.raster.bands.nodata._PATCHES", 4)
    values = np.full((1, 1024, 1024), fill, dtype)
    values[:, 300:350, 700:900] = RAMP[..., ::2] // (8 if dtype == "uint8" else 1)
    with RasterStore() as store:
        raster = store.given(saved(tmp_path / "a.tif", values, nodata=nodata))
        row = raster.read(Window(700, 300, 200, 1))[0, :, 0]
    assert row == pytest.approx(np.linspace(*((12, 250) if nodata == 0 else (0, 255)), 200), abs=3)


@pytest.mark.parametrize("ends", [(20, 60), (30, 240), (270, 300)])
def test_a_dark_tile_is_as_dark_as_in_its_scene(tmp_path, ends):
    values = np.linspace(*ends, 400).round()[None, None].astype(np.uint16)
    pixels, note = shown(saved(tmp_path / "a.tif", values), ranges=((50, 2600),) * 3)
    assert pixels[0, 0] == pytest.approx(((values[0, 0] - 50.0) / 10).clip(0), abs=0.51)
    assert "picture" not in note


def test_a_dark_tile_is_stretched_where_the_model_has_no_ranges(tmp_path):
    pixels, _ = shown(saved(tmp_path / "a.tif", RAMP // 20))
    assert pixels[0, 0] == pytest.approx(np.linspace(0, 255, 400), abs=4)


def test_dark_tiles_are_pooled_as_what_the_other_tiles_are(tmp_path):
    def pooled(*images):
        with RasterStore() as store:
            paths = [saved(tmp_path / f"{n}.tif", image) for n, image in enumerate(images)]
            return pooled_ranges([store.open(path).rendering for path in paths])[0]

    assert pooled(RAMP, RAMP, RAMP // 20 + 100) == pytest.approx((106, 1990), abs=3)
    assert pooled(PICTURE.astype(np.uint16), RAMP // 20) == (0, 255)


def test_a_palette_may_have_more_than_256_colours(tmp_path):
    path = tmp_path / "a.tif"
    with rasterio.open(path, "w", "GTiff", 400, 50, 1, dtype="uint16") as file:
        file.write_colormap(1, {n: (n % 256, n // 256, 9) for n in range(2001)})
        file.write(RAMP)
    assert np.array_equal(shown(path)[0], np.vstack([RAMP % 256, RAMP // 256, RAMP * 0 + 9]))


def test_infrared_that_is_marked_as_alpha_hides_nothing(tmp_path):
    infrared = PICTURE[:1] * (np.arange(120) >= 40)  # Water is black in it.
    bands = np.vstack([PICTURE, infrared]).astype(np.uint8)
    path = saved(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes")
    assert np.array_equal(shown(path)[0], PICTURE)
    assert validity(path, Window(0, 0, 120, 90)).all()
    with RasterStore() as store:
        raster = store.open(path)
        parts = [(raster.extent(), raster.read(raster.extent()))]
        write_enlarged(tmp_path / "b.png", raster, 1, parts)
    assert Image.open(tmp_path / "b.png").mode == "RGB"


@pytest.mark.parametrize("profile", [{}, {"nodata": 0}])
def test_a_feathered_alpha_band_hides(tmp_path, profile):
    alpha = np.broadcast_to((np.arange(120) * 8 - 240).clip(0, 255), (1, 90, 120))
    bands = np.vstack([PICTURE, alpha]).astype(np.uint8)
    path = saved(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes", **profile)
    pixels, _ = shown(path)
    assert (pixels[..., :31].T == FILL).all()
    assert np.array_equal(pixels[..., 31:], PICTURE[..., 31:])
    assert np.array_equal(validity(path, Window(0, 0, 120, 90)), alpha[0] > 0)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_plain_picture_needs_no_validity(tmp_path, name):
    Image.fromarray(PICTURE[0]).save(tmp_path / name)
    assert validity(tmp_path / name, Window(0, 0, 9, 9)) is None


def test_a_white_collar_is_nodata_and_a_white_roof_is_not(tmp_path):
    bands = PICTURE.clip(0, 254)
    bands[:, :, :25], bands[:, 40:60, 70:90], bands[0, 70:] = 255, 255, 255
    path = saved(tmp_path / "a.tif", bands, nodata=255)
    wanted = np.zeros((100, 110), bool)
    wanted[5:95, 5:100] = True
    assert np.array_equal(validity(path, Window(20, -5, 110, 100)), wanted)


def test_the_gaps_between_a_vrts_tiles_have_no_data(tmp_path):
    def mosaic(name, source, side, positions):
        tiles = "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
            f'<SrcRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/>'
            f'<DstRect xOff="{x}" yOff="{y}" xSize="{size}" ySize="{size}"/></SimpleSource>'
            for x, y, size in positions
        )
        (tmp_path / name).write_text(
            '<VRTDataset rasterXSize="40" rasterYSize="40">'
            f'<VRTRasterBand dataType="Byte" band="1">{tiles}</VRTRasterBand></VRTDataset>'
        )
        return tmp_path / name

    saved(tmp_path / "tile.tif", PICTURE[:1, :10, :10])
    inner = mosaic("inner.vrt", "tile.tif", 10, [(0, 0, 10), (20, 10, 20)])
    for path in (inner, mosaic("outer.vrt", "inner.vrt", 40, [(10, 20, 20)])):
        with rasterio.open(path) as file:
            assert np.array_equal(validity(path, Window(0, 0, 40, 40)), file.read(1) > 0)


TERRAIN = np.random.default_rng(0).uniform(400, 1600, (1, 200, 200))


def test_a_name_that_gdal_cannot_quote_is_refused_without_a_traceback(tmp_path, capfd):
    (tmp_path / "a.vrt").write_text('<VRTDataset é="9"></VRTDataset>', "utf-8")
    with pytest.raises(DataError, match=r"a\.vrt, line 1: 'é' is not a name"):
        shown(tmp_path / "a.vrt")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("top", [65535, 30000])
@pytest.mark.parametrize("collar", [0, 3, 70])
def test_saturated_ships_stay_white_even_beside_a_collar_of_their_value(tmp_path, top, collar):
    values = TERRAIN.astype(np.uint16)
    values[:, 45:57, 90:140] = values[:, :12, 100:150] = values[..., :collar] = top
    pixels, _ = shown(path := saved(tmp_path / "a.tif", values))
    assert (pixels[:, 45:57, 90:140] == 255).all()
    assert (pixels[:, :12, 100:150] == 255).all()
    wanted = np.broadcast_to(np.arange(200) >= collar, (200, 200))
    assert np.array_equal((pixels.T != FILL).any(2).T, wanted)
    if collar:
        assert np.array_equal(validity(path, Window(1, 80, 9, 9)), wanted[80:89, 1:10])


def test_a_large_round_hole_of_a_high_fill_is_nodata(tmp_path):
    hole = np.hypot(*np.mgrid[-100:100, -100:100]) < 60
    path = saved(tmp_path / "a.tif", np.where(hole, 65535, TERRAIN).astype(np.uint16))
    assert np.array_equal(validity(path, Window(0, 0, 200, 200)), ~hole)


@pytest.mark.parametrize("resampling", ["nearest", "bilinear", "cubic", "lanczos"])
@pytest.mark.parametrize(
    ("dtype", "fill", "unit"),
    [
        ("int16", -9999, 1),
        ("uint16", 65535, 1),
        ("float64", -9999.9, 1),
        ("float32", -999.9, 5),
        ("float32", 1e10, 1),
        ("float32", -0.9999, 1e-4),
    ],
)
def test_a_warped_collar_of_any_value_does_not_bend_the_stretch(
    tmp_path, resampling, dtype, fill, unit
):
    rows, columns = np.mgrid[:200, :200]
    terrain = (1000 + 600 * np.sin(columns / 9)) * unit
    values = np.where(abs(rows - 100) + abs(columns - 100) > 115, fill, terrain).astype(dtype)
    warped = np.zeros((1, 300, 300), dtype)
    rasterio.warp.reproject(
        values,
        warped[0],
        src_transform=rasterio.Affine(1, 0, 500, 0, -1, 500),
        dst_transform=rasterio.Affine(0.63, 0, 504.3, 0, -0.63, 495.7),
        src_crs="EPSG:32633",
        dst_crs="EPSG:32633",
        resampling=rasterio.warp.Resampling[resampling],
    )
    pixels, _ = shown(saved(tmp_path / "a.tif", warped))
    wanted = (warped[0, 150, 50:250] / unit - 400) / 1200 * 255
    assert pixels[0, 150, 50:250] == pytest.approx(wanted, abs=8)
    assert (pixels[:, :40, :40].T == FILL).all()


@pytest.mark.parametrize(("dtype", "unit"), [("uint16", 1), ("float32", 1), ("float32", 1e-4)])
@pytest.mark.parametrize("top", [250, 300, 400, 440, 600])
def test_water_stays_dark_however_dark_it_is(tmp_path, dtype, unit, top):
    values = (np.linspace(top / 2, top, 400)[None, None] * unit).astype(dtype)
    pixels, _ = shown(saved(tmp_path / "a.tif", values), ranges=((300 * unit, 9000 * unit),) * 3)
    assert pixels.max() == pytest.approx(max(top - 300, 0) / 8700 * 255, abs=1)


def test_a_scene_of_11_bits_is_in_other_units_than_a_model_of_16(tmp_path):
    assert shown(saved(tmp_path / "a.tif", RAMP), ranges=((3000, 60000),) * 3)[0].max() == 255


@pytest.mark.parametrize(
    "kind", ["a third saturated", "mostly saturated", "ones", "glint", "noise"]
)
def test_infrared_that_resembles_alpha_hides_nothing(tmp_path, kind):
    noise = np.random.default_rng(1).normal(0, 40, (90, 120))
    few = np.pad(np.ones((4, 4)), ((9, 77), (9, 107)))
    infrared = {
        "a third saturated": noise + 235,
        "mostly saturated": noise + 290,
        "ones": few,
        "glint": few * 255,
        "noise": noise > 0,
    }[kind]
    infrared[40:60, 40:60] = 0
    bands = np.vstack([PICTURE, infrared.clip(0, 255)[None]]).astype(np.uint8)
    path = saved(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes")
    assert np.array_equal(shown(path)[0], PICTURE)
    raster = RasterStore().given(Image.fromarray(np.dstack(bands)))
    assert np.array_equal(raster.read(raster.extent()), np.dstack(PICTURE))


@pytest.mark.parametrize(
    ("opaque", "side", "beneath"), [(255, 4, 255), (1, 60, None), (128, 30, None)]
)
def test_alpha_hides_even_if_it_is_faint_or_shows_little(tmp_path, opaque, side, beneath):
    alpha = np.pad(np.full((1, side, side), opaque), ((0, 0), (0, 90 - side), (0, 120 - side)))
    bands = np.vstack([np.where(alpha, PICTURE, beneath or PICTURE), alpha]).astype(np.uint8)
    pixels, _ = shown(saved(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes"))
    assert np.array_equal(pixels, np.where(alpha, PICTURE, np.reshape(FILL, (3, 1, 1))))
