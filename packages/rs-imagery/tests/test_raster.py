from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from rs_imagery import DataError, Raster, RasterStore, Window, grid
from rs_imagery.raster import FILL

PIXELS = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)


@pytest.fixture(params=["in memory", "memory spent", "large"])
def store(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("rs_imagery.store._SMALL_IMAGE_PIXELS", 100)
    with RasterStore(0 if request.param == "memory spent" else 10**6) as store:
        yield store


@pytest.mark.parametrize(
    "kind",
    ["RGB.png", "RGBA.png", "L.png", "LA.png", "P.png", "1.png", "RGB.bmp", "RGB.TIF", "P.tif"],
)
def test_windows_equal_pillows(tmp_path, store, kind):
    image = Image.fromarray(PIXELS).convert(kind.split(".")[0])
    image.save(tmp_path / f"ü {kind}")
    window = np.array(store.open(tmp_path / f"ü {kind}").view(Window(100, -5, 30, 40)))
    assert np.array_equal(window[5:, :20], np.array(image.convert("RGB"))[:35, 100:])
    assert (window[:5] == FILL).all()
    assert (window[:, 20:] == FILL).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_a_truncated_image_is_refused(tmp_path, store, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DataError, match=f"a.{suffix} is not a readable image"):
        store.open(path)


def test_an_array_that_is_not_8_bit_is_refused():
    with pytest.raises(DataError, match="float"):
        Raster.of(PIXELS / 255)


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
    window = np.array(Raster.of(PIXELS).view(Window(7, 5, 20, 15), scale))
    assert np.abs(window - whole[5:20, 7:27]).max() <= 1


def test_the_last_window_moves_back_to_the_edge():
    windows = grid(Window(0, 0, 2000, 500), 1024, 200)
    assert windows == [(0, 0, 1024, 500), (824, 0, 1024, 500), (976, 0, 1024, 500)]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_turned_as_viewers_show_them(tmp_path, store, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as photo:
        shown = np.array(ImageOps.exif_transpose(photo).convert("RGB")).astype(int)
        for raster in (store.open(tmp_path / "a.jpg"), Raster.of(photo)):
            assert np.abs(np.array(raster.view(raster.extent())) - shown).max() <= 1


def test_a_failed_copy_is_not_blamed_on_the_image(tmp_path, monkeypatch):
    Image.new("L", (2100, 2100)).save(tmp_path / "a.png")
    monkeypatch.setattr(RasterStore, "_temporary_file", lambda _: tmp_path / "absent/1.tif")
    with RasterStore() as store, pytest.raises(OSError, match="TMPDIR"):
        store.open(tmp_path / "a.png")
