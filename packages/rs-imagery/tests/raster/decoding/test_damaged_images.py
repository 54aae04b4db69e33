import io
import logging
import os

import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_imagery import DataError, RasterStore, write_enlarged
from rs_imagery.raster.decoding.jpeg_damage import decoder_warnings

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
ODDITIES = {
    "none": lambda jpeg: jpeg,
    "stray bytes in the header": lambda jpeg: jpeg.replace(b"\xff\xdb", b"\0\1\xff\xdb", 1),
    "a wrong scan header": lambda jpeg: jpeg.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
    "padding": lambda jpeg: jpeg[:-2] + bytes(500) + jpeg[-2:],
    "stray bytes at the end": lambda jpeg: jpeg[:-2] + bytes(range(40)) + jpeg[-2:],
    "a trailer": lambda jpeg: jpeg + bytes(range(256)),
}
DAMAGE = {
    "a part lost": lambda jpeg: jpeg[:3000] + jpeg[4000:],
    "a part twice": lambda jpeg: jpeg[:4000] + jpeg[3000:],
    "cut short": lambda jpeg: jpeg[:4000],
}


def encoded(**options):
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


def read(path):
    with RasterStore(verify=False) as store:
        raster = store.open(path)
        return raster.read(raster.extent())


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_damaged_jpeg_is_refused_and_an_odd_one_is_read(tmp_path, options, oddity):
    (path := tmp_path / "a.jpg").write_bytes(whole := encoded(**options))
    wanted = read(path)
    path.write_bytes(ODDITIES[oddity](whole))
    assert np.array_equal(read(path), wanted)
    for damage in DAMAGE.values():
        path.write_bytes(damage(ODDITIES[oddity](whole)))
        with pytest.raises(DataError, match=r"a\.jpg is not a readable image"):
            read(path)


@pytest.fixture(params=["by level", "all logging", "by dictConfig"])
def silenced(request, caplog, monkeypatch):
    if request.param == "by level":
        caplog.set_level(logging.CRITICAL, "rasterio")
    elif request.param == "all logging":
        logging.disable()
    else:  # By default, it disables the loggers that exist.
        for name in ("rasterio", "rasterio._env", "rasterio._err"):
            monkeypatch.setattr(logging.getLogger(name), "disabled", True)
    yield
    logging.disable(logging.NOTSET)


def test_a_jpeg_is_judged_rightly_even_if_rasterio_is_silenced(tmp_path, silenced):
    (path := tmp_path / "a.jpg").write_bytes(encoded())
    assert read(path).shape == PIXELS.shape
    for damage in DAMAGE.values():
        path.write_bytes(damage(encoded()))
        with pytest.raises(DataError, match=r"a\.jpg is not a readable image"):
            read(path)


@pytest.mark.parametrize(("level", "logged"), [("WARNING", ["other"]), ("ERROR", [])])
def test_other_warnings_of_rasterio_are_logged_as_the_user_chose(caplog, level, logged):
    caplog.set_level(level, "rasterio")
    caplog.handler.setLevel(logging.NOTSET)
    with decoder_warnings() as warned:
        for message in ("libjpeg: odd", "other"):
            logging.getLogger("rasterio._env").warning(message)
    assert (warned, caplog.messages) == (["libjpeg: odd"], logged)


def test_damaged_jpeg_in_a_tiff_is_refused_even_if_rasterio_is_silenced(tmp_path, silenced):
    path = tmp_path / "a.tif"
    with rasterio.open(path, "w", "GTiff", 128, 96, 3, dtype="uint8", compress="jpeg") as file:
        file.write(PIXELS.transpose(2, 0, 1))
    assert read(path).shape == PIXELS.shape
    content = path.read_bytes()
    path.write_bytes(content[:-2000] + b"\xff\xd9" + content[-1998:])
    with pytest.raises(DataError, match=r"a\.tif .*JPEG data is damaged"):
        read(path)


@pytest.mark.parametrize("fate", ["damaged", "deleted"])
def test_a_bad_tile_under_a_vrt_is_not_read_as_black(tmp_path, fate):
    """It is large enough for GDAL to read its tiles in threads."""
    tiles = ""
    for n in range(2):
        (tmp_path / f"{n}.jpg").write_bytes(encoded())
        tiles += (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{n}.jpg</SourceFilename>'
            '<SrcRect xOff="0" yOff="0" xSize="128" ySize="96"/>'
            f'<DstRect xOff="{n * 1000}" yOff="0" xSize="128" ySize="96"/></SimpleSource>'
        )
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="1200" rasterYSize="1000">'
        f'<VRTRasterBand dataType="Byte" band="1">{tiles}</VRTRasterBand></VRTDataset>'
    )
    with RasterStore(0) as store:
        raster = store.open(tmp_path / "a.vrt")
        (tmp_path / "1.jpg").write_bytes(DAMAGE["a part lost"](encoded()))
        if fate == "deleted":
            (tmp_path / "1.jpg").unlink()
        with pytest.raises(DataError, match=r"a\.vrt is not a readable image"):
            raster.read(raster.extent())


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
@pytest.mark.parametrize("fate", ["deleted", "truncated", "shrunk"])
def test_an_image_that_is_spoiled_after_it_was_opened_is_named(tmp_path, suffix, fate):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    with RasterStore(0) as store:
        raster = store.open(path)
        if fate == "deleted":
            path.unlink()
        elif fate == "truncated":
            os.truncate(path, path.stat().st_size // 2)
        else:
            Image.fromarray(PIXELS[:50, :50]).save(path)
        with pytest.raises(DataError, match=f"a.{suffix} is not a readable image"):
            raster.read(raster.extent())


def test_a_truncated_pillow_image_is_named(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded()[:4000])
    with Image.open(tmp_path / "a.jpg") as image, pytest.raises(DataError, match=r"a\.jpg"):
        RasterStore().given(image)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
@pytest.mark.parametrize("stem", ["x!a", "a.png;x", "a\nx", "a?x#y", "zip:a", "n" * 245, "n" * 251])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_odd_name_is_read_and_written_as_itself(tmp_path, monkeypatch, stem, suffix):
    monkeypatch.setattr("rs_imagery.raster.store._SMALL_IMAGE_PIXELS", 100)
    Image.fromarray(~PIXELS).save(tmp_path / f"a{suffix}")
    Image.fromarray(PIXELS).save(path := tmp_path / f"{stem}{suffix}")
    assert np.array_equal(read(path), PIXELS)
    (out := tmp_path / stem).mkdir()
    with RasterStore() as store:
        raster = store.open(path)
        write_enlarged(out / path.name, raster, 1, [(raster.extent(), PIXELS)])
    assert [file.name for file in out.iterdir()] == [path.name]
    assert np.array_equal(Image.open(out / path.name), PIXELS)


def test_a_name_that_is_not_utf_8_is_refused_in_printable_words(tmp_path):
    with pytest.raises(DataError, match=r"caf\\x..\.png: this path is not UTF-8"):
        read(tmp_path / "caf\udce9.png")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_good_jpeg_with_a_short_last_scan_is_read(tmp_path, mode, options):
    for side, quality in ((8, 75), (16, 20), (24, 50), (24, 95), (96, 75)):
        pixels = np.full((side, side, 3), 40, np.uint8)
        pixels[:6, :8] = PIXELS[:6, :8]
        image = Image.fromarray(pixels).convert(mode)
        image.save(path := tmp_path / "a.jpg", quality=quality, **options)
        assert read(path).shape == pixels.shape


@pytest.mark.parametrize(
    ("options", "marker"),
    [({"progressive": True}, b"\xff\xc4"), ({"restart_marker_rows": 1}, b"\xff\xd2")],
)
def test_a_few_bytes_left_over_inside_a_jpeg_are_damage_unless_they_pad(tmp_path, options, marker):
    before, _, after = encoded(**options).rpartition(marker)
    (path := tmp_path / "a.jpg").write_bytes(before + bytes(30) + marker + after)
    assert read(path).shape == PIXELS.shape
    path.write_bytes(before + before[-30:] + marker + after)
    with pytest.raises(DataError, match="extraneous bytes"):
        read(path)


@pytest.mark.parametrize("source", ["file", "loaded file", "stream"])
def test_a_pillow_image_of_a_damaged_jpeg_is_refused(tmp_path, source):
    def given(content):
        (path := tmp_path / "a.jpg").write_bytes(content)
        with Image.open(io.BytesIO(content) if source == "stream" else path) as image:
            if source == "loaded file":
                image.load()
            return RasterStore().given(image)

    for oddity in ODDITIES.values():
        assert given(oddity(encoded())).width == 128
    for damage in ("a part lost", "a part twice"):
        with pytest.raises(DataError, match="JPEG data is damaged"):
            given(DAMAGE[damage](encoded()))
