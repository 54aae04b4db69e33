from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from rs_imagery import DataError, Raster, RasterStore, Reading, Window, cropped, grid, is_blank
from rs_imagery.raster.bands.rendering import FILL
from rs_imagery.raster.decoding.opening import image_size
from rs_imagery.raster.derived import stretched

PIXELS = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)


@pytest.fixture(params=["in memory", "memory spent", "large"])
def store(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("rs_imagery.raster.store._SMALL_IMAGE_PIXELS", 100)
    with RasterStore(0 if request.param == "memory spent" else 10**6) as store:
        yield store


@pytest.mark.parametrize(
    "kind",
    ["RGB.png", "RGBA.png", "L.png", "LA.png", "P.png", "1.png", "RGB.bmp", "RGB.TIF", "P.tif"],
)
def test_windows_equal_pillows(tmp_path, store, kind):
    image = Image.fromarray(PIXELS).convert(kind.split(".")[0])
    image.save(tmp_path / f"ü {kind}")
    window = np.array(store.open(tmp_path / f"ü {kind}").read(Window(100, -5, 30, 40)))
    assert np.array_equal(window[5:, :20], np.array(image.convert("RGB"))[:35, 100:])
    assert (window[:5] == FILL).all()
    assert (window[:, 20:] == FILL).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_a_truncated_image_is_refused(tmp_path, store, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DataError, match=f"a.{suffix} is not a readable image"):
        store.open(path)


@pytest.mark.parametrize(("dtype", "grey"), [("uint8", 114), ("uint16", 29490), ("float32", 0.45)])
def test_windows_of_any_depth_are_padded_cropped_and_stretched(dtype, grey):
    pixels = np.dstack([PIXELS, PIXELS[..., :2]]).astype(dtype)
    raster, grey = Raster(pixels, 120, 90), np.array(grey, dtype)
    wanted = np.pad(pixels, ((5, 0), (0, 10), (0, 0)), constant_values=grey)[:40, 100:]
    np.testing.assert_array_equal(raster.read(Window(100, -5, 30, 40)), wanted, strict=True)
    assert is_blank(raster.read(Window(-50, 0, 9, 9), 2))
    assert not is_blank(wanted)
    part = cropped(raster, Window(10, 0, 20, 20), shapely.box(10, 0, 15, 20), blank_outside=True)
    assert np.array_equal(part.read(part.extent())[:, :5], pixels[:20, 10:15])
    assert (part.read(part.extent())[:, 5:] == grey).all()
    halves = stretched(raster, 2, 1).read(Window(1, 0, 1, 90))[:, 0]
    assert halves == pytest.approx(0.75 * pixels[:, 0] + 0.25 * pixels[:, 1], abs=0.5)


def test_a_large_scaled_window_is_joined_from_parts_without_seams(monkeypatch):
    raster = Raster.of(PIXELS)
    wanted = raster.read(Window(-3, 2, 60, 40), 0.5)
    monkeypatch.setattr("rs_imagery.raster.raster._LARGEST_READ", 32)
    assert np.array_equal(raster.read(Window(-3, 2, 60, 40), 0.5), wanted)


def test_shrunk_and_enlarged_copies_keep_their_depth(tmp_path, store):
    Image.fromarray(PIXELS[..., 0].repeat(2, 0).repeat(2, 1) * np.uint16(4)).save(
        tmp_path / "a.png"
    )
    store.reading = Reading(ranges=((0, 2040),) * 3, full_depth=True)
    shrunk, side = store.open_shrunk(tmp_path / "a.png", 90)
    pixels = shrunk.read(shrunk.extent())
    assert (side, pixels.shape, pixels.dtype) == (180, (90, 120, 3), np.float32)
    assert pixels[1:-1, 1:-1].mean() == pytest.approx(PIXELS[1:-1, 1:-1, 0].mean() / 510, abs=1e-3)
    joined = store.enlarged(shrunk, 1, [(shrunk.extent(), pixels)])
    assert np.array_equal(joined.read(joined.extent()), pixels)


def test_a_file_cannot_point_at_another(tmp_path, store):
    Image.fromarray(PIXELS).save(tmp_path / "other.png")
    (tmp_path / "a.png").write_text(
        '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">other.png</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(DataError, match="not a readable image"):
        store.open(tmp_path / "a.png")


def test_tiled_copies_go_with_their_store(tmp_path):
    Image.new("L", (2100, 2100)).save(tmp_path / "a.png")
    with RasterStore() as store:
        copy = store.open(tmp_path / "a.png").source
        assert isinstance(copy, Path)
        assert copy.exists()
    assert not copy.exists()


@pytest.mark.parametrize("scale", [0.3, 0.5, 2])
def test_a_scaled_window_is_part_of_the_scaled_image(scale):
    size = round(120 * scale), round(90 * scale)
    whole = np.array(Image.fromarray(PIXELS).resize(size, Image.Resampling.BILINEAR)).astype(int)
    window = np.array(Raster.of(PIXELS).read(Window(7, 5, 20, 15), scale))
    assert np.abs(window - whole[5:20, 7:27]).max() <= 1


def test_the_last_window_moves_back_to_the_edge():
    windows = grid(Window(0, 0, 2000, 500), 1024, 200)
    assert windows == [(0, 0, 1024, 500), (824, 0, 1024, 500), (976, 0, 1024, 500)]


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_photographs_are_turned_as_viewers_show_them(tmp_path, store, suffix):
    for orientation in range(1, 9):
        path = tmp_path / f"{orientation}.{suffix}"
        Image.fromarray(PIXELS[..., 0]).convert("RGB").save(path, exif=tagged(orientation))
        with Image.open(path) as photo, Image.open(path) as given:
            shown = np.array(ImageOps.exif_transpose(photo)).astype(int)
            assert image_size(path) == ((90, 120) if orientation > 4 else (120, 90))
            for raster in (store.open(path), Raster.of(given)):
                part = raster.read(Window(5, 10, 70, 60))
                assert np.abs(part - shown[10:70, 5:75]).max() <= 1


def test_a_pngs_orientation_may_follow_its_pixels(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png", exif=tagged(6))
    content = path.read_bytes()
    start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    path.write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    assert image_size(path) == ImageOps.exif_transpose(Image.open(path)).size == (90, 120)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("add", "packed"), [("add_text", False), ("add_text", True), ("add_itxt", True)]
)
def test_a_png_is_turned_by_imagemagicks_text(tmp_path, store, add, packed, late):
    text, block = PngInfo(), tagged(6).tobytes()
    profile = f"\nexif\n{len(block):8}\n{block[:9].hex()}\n{block[9:].hex()}\n"
    getattr(text, add)("Raw profile type exif", profile, zip=packed)
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png", pnginfo=text)
    if late:
        content = path.read_bytes()
        start, end = content.index(b"Raw profile") - 8, content.index(b"IDAT") - 4
        path.write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    with Image.open(path) as image:
        for raster in (store.open(path), store.given(image)):
            assert np.array_equal(raster.read(raster.extent()), ImageOps.exif_transpose(image))
            assert raster.width == 90


def test_a_turned_deep_image_gets_the_models_value_ranges(tmp_path, store):
    Image.fromarray(PIXELS[..., 0] * np.uint16(4)).save(tmp_path / "a.png", exif=tagged(6))
    store.reading = Reading(ranges=((0, 2040),) * 3)
    raster = store.open(tmp_path / "a.png")
    pixels = raster.read(raster.extent())[..., 0]
    assert np.abs(pixels - np.rot90(PIXELS[..., 0], -1) / 2).max() <= 0.5


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("real_tag", "georeferenced"), [(True, True), (False, True), (False, False)]
)
def test_a_map_is_never_turned_nor_is_a_tiff_by_gdals_copy_of_a_tag(
    tmp_path, real_tag, georeferenced
):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.tif", exif=tagged(6 if real_tag else 1))
    with rasterio.open(path, "r+") as file:
        file.update_tags(EXIF_Orientation="6")
        if georeferenced:
            file.crs, file.transform = "EPSG:32631", rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)
    with RasterStore() as store:
        raster = store.open(path)
        assert np.array_equal(raster.read(raster.extent()), PIXELS)
    assert raster.gsd == (pytest.approx(2, 0.001) if georeferenced else None)


def test_a_failed_copy_is_not_blamed_on_the_image(tmp_path, monkeypatch):
    Image.new("L", (2100, 2100)).save(tmp_path / "a.png")
    monkeypatch.setattr(RasterStore, "_temporary_file", lambda _: tmp_path / "absent/1.tif")
    with RasterStore() as store, pytest.raises(OSError, match="TMPDIR"):
        store.open(tmp_path / "a.png")
