"""An image gives the same pixels in whatever form a Python caller holds it."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from rasterio.vrt import WarpedVRT

from rs_imagery import DataError, RasterStore, Reading, Window, tiles
from rs_imagery.raster.bands.rendering import FILL

PICTURE = np.random.default_rng(0).integers(1, 256, (40, 50, 3), np.uint8)
DEEP = np.random.default_rng(1).integers(100, 2000, (5, 40, 50), np.uint16)
ON_A_MAP = {"crs": "EPSG:32631", "transform": rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)}


def pixels_of(image, **reading):
    with RasterStore(reading=Reading(**reading)) as store:
        raster = store.given(image)
        return raster.read(raster.extent())


def saved(path, bands, descriptions=None, **profile):
    count, height, width = bands.shape
    profile |= ON_A_MAP | {"dtype": bands.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        file.write(bands)
        file.descriptions = descriptions or [None] * count
    return path


def to_tensor(picture):
    return torch.from_numpy(picture).permute(2, 0, 1) / 255


FORMS = {
    "bands first": lambda picture: picture.transpose(2, 0, 1),
    "0 to 1": lambda picture: picture / 255,
    "0 to 255": lambda picture: picture.astype(float),
    "int64": lambda picture: picture.astype(int),
    "float16": lambda picture: (picture / 255).astype(np.float16),
    "uint8 tensor": torch.from_numpy,
    "tensor": to_tensor,
    "bfloat16": lambda picture: to_tensor(picture).bfloat16(),
    "batch with gradients": lambda picture: to_tensor(picture)[None].requires_grad_(),
    "Pillow": Image.fromarray,
}


@pytest.mark.parametrize("form", FORMS)
def test_an_8_bit_picture_is_the_same_in_every_form_however_dark(form):
    for picture in (PICTURE, PICTURE // 2, PICTURE // 32, PICTURE * 0):
        np.testing.assert_array_equal(pixels_of(FORMS[form](picture)), picture, strict=True)


def test_one_band_is_grey():
    grey = PICTURE[..., :1]
    for image in (grey, grey[..., 0] / 255, to_tensor(grey), to_tensor(grey)[None]):
        assert np.array_equal(pixels_of(image), grey.repeat(3, 2))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
@pytest.mark.parametrize(
    "reading",
    [{}, {"bands": [5, 1, 2], "ranges": ((0, 3000),) * 3}, {"full_depth": True}],
    ids=["percentiles", "a model's ranges", "full depth"],
)
def test_deep_arrays_and_datasets_are_read_as_their_file_is(tmp_path, dtype, reading):
    bands = DEEP.astype(dtype)
    bands[:, :8] = {"uint16": 500, "int16": -9999, "float32": np.nan}[dtype]
    wanted = pixels_of(path := saved(tmp_path / "a.tif", bands), **reading)
    with rasterio.open(path) as file:
        for image in (str(path), bands, np.dstack(bands), torch.from_numpy(bands)[None], file):
            np.testing.assert_array_equal(pixels_of(image, **reading), wanted, strict=True)


def test_a_deep_pillow_image_gets_the_models_ranges():
    pixels = pixels_of(Image.fromarray(DEEP[0]), ranges=((0, 2550),) * 3)
    assert np.abs(pixels - DEEP[0, ..., None] / 10).max() < 0.51


def test_masks_nans_and_alpha_are_nodata():
    hidden = np.broadcast_to(np.arange(50)[:, None] < 10, PICTURE.shape)
    with_alpha = np.dstack([PICTURE, ~hidden[..., 0] * np.uint8(255)])
    for image in (
        np.ma.masked_array(PICTURE, hidden),
        np.ma.masked_array(np.where(hidden, -1, PICTURE / 255), hidden),
        np.ma.masked_array(PICTURE * np.uint16(257), hidden),
        np.where(hidden, np.nan, PICTURE),
        to_tensor(with_alpha),
        with_alpha * np.uint16(257),
    ):
        assert np.array_equal(pixels_of(image), np.where(hidden, FILL, PICTURE))
    assert pixels_of(with_alpha, full_depth=True)[:, 10:] == pytest.approx(PICTURE[:, 10:] / 255)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((2, 3, 9, 9)), r"shape \(2, 3, 9, 9\)\. Give one image"),
        (np.zeros((9, 9, 9)), "fewer bands than rows"),
        (np.zeros((0, 9)), "shape"),
        (torch.zeros(9), "shape"),
        (np.zeros((9, 9), complex), "complex128 values"),
        (torch.zeros(9, 9, device="meta"), "tensor is not a readable image"),
        (np.full((9, 9), np.nan), "only nodata"),
        (np.ma.masked_all((9, 9), np.uint16), "only nodata"),
        (None, "NoneType is not an image"),
        (io.BytesIO(), "BytesIO is not an image"),
    ],
)
def test_what_is_no_image_is_refused(image, message):
    with pytest.raises(DataError, match=message):
        pixels_of(image)


def test_there_must_be_a_value_range_for_each_band():
    with pytest.raises(DataError, match="5 bands, but with 3 value ranges"):
        pixels_of(DEEP, ranges=((0, 3000),) * 3, full_depth=True)


def test_a_dataset_brings_its_georeference_nodata_and_band_names(tmp_path):
    bands = DEEP[:4].copy()
    bands[:, :8] = 7
    path = saved(tmp_path / "a.tif", bands, ["blue", "green", "red", "nir"], nodata=7)
    wanted = np.dstack(bands[2::-1]) / 10
    wanted[:8] = FILL
    with (
        rasterio.open(path) as file,
        rasterio.MemoryFile(path.read_bytes()) as memory,
        memory.open() as opened,
        WarpedVRT(file) as warped,
    ):
        for dataset in (file, memory, opened, warped):
            with RasterStore(reading=Reading(ranges=((0, 2550),) * 3)) as store:
                raster = store.given(dataset)
                assert np.abs(raster.read(raster.extent()) - wanted).max() < 0.51
            assert raster.georeference.transform == ON_A_MAP["transform"]
            assert (raster.gsd, dataset.closed) == (pytest.approx(2, 0.001), False)
    with pytest.raises(DataError, match=r"a\.tif.* is not open for reading"):
        raster.read(raster.extent())


def test_a_large_dataset_is_read_by_windows_from_any_thread(tmp_path):
    read = []

    class Counting(rasterio.DatasetReader):
        def read(self, *args, **options):
            read.append(values := super().read(*args, **options))
            return values

    large = np.tile(PICTURE[..., 0], (60, 50))
    with Counting(saved(tmp_path / "a.tif", large[None])) as file, ThreadPoolExecutor(4) as pool:
        raster, windows = RasterStore().given(file), tiles(Window(900, 900, 256, 256), 64)
        for window, pixels in zip(windows, pool.map(raster.read, windows), strict=True):
            assert np.array_equal(pixels[..., 0], large[window.slices])
    assert sum(values.size for values in read) == 256**2


def test_finding_images_and_reading_maps_need_no_torch():
    code = (
        "import sys, rs_imagery.geo.layers, rs_imagery.raster.decoding.finding;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
