import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp

from rs_imagery import DataError, RasterStore, Reading

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 256, size=(4, 20, 30), dtype=np.uint8)
RGB, RGBN, UNMARKED = "red green blue", "red green blue other", "other other other other"
RANGES = ((0, 255),) * 3


@pytest.fixture
def four(tmp_path):
    def write(dtype="uint16", **marks):
        profile = {"dtype": dtype, "photometric": "minisblack"}
        with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30, 20, 4, **profile) as file:
            for name, value in marks.items():
                setattr(file, name, value)
            file.write(BANDS)
        return tmp_path / "a.tif"

    return write


@pytest.fixture
def png(tmp_path):
    Image.fromarray(np.dstack(BANDS[:3])).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def bands_read(image, **reading):
    """Which of `BANDS` became red, green and blue, counted from 1."""
    with RasterStore(reading=Reading(**reading)) as store:
        raster = store.given(image)
        pixels = raster.read(raster.extent()).transpose(2, 0, 1)
    return [1 + [np.array_equal(band, seen) for band in BANDS].index(True) for seen in pixels]


@pytest.mark.parametrize("model", [{"layouts": [RGB]}, {"layouts": [RGBN]}, {"layouts": []}])
def test_four_unmarked_bands_are_refused_by_a_model_of_other_images(four, model):
    for image in (four(), np.dstack(BANDS))[: 1 if RGBN in model["layouts"] else 2]:
        with pytest.raises(DataError, match=r"4 bands that are not marked.*--bands 3,2,1"):
            bands_read(image, **model)
        assert bands_read(image, bands=[3, 2, 1]) == [3, 2, 1]


@pytest.mark.parametrize("model", [{"layouts": [UNMARKED]}, {"layouts": [], "ranges": RANGES}])
def test_a_model_that_learned_from_unmarked_bands_reads_them_as_then(four, model):
    assert bands_read(four(), **model) == [1, 2, 3]
    assert bands_read(four(), bands=[4, 3, 2], **model) == [4, 3, 2]


@pytest.mark.parametrize(
    "marks",
    [
        {"colorinterp": [ColorInterp[name] for name in ("blue", "green", "red", "undefined")]},
        {"descriptions": ["Blue", "Green", "Red", "Near infrared"]},
        {"descriptions": ["B", "G", "R", "N"]},
        {"descriptions": ["B2 (blue)", "band_green", "B4 red, 665 nm", "Red edge"]},
    ],
)
def test_marked_or_described_colours_are_not_ambiguous(four, marks):
    assert bands_read(four(**marks), layouts=[RGB]) == [3, 2, 1]


@pytest.mark.parametrize(
    "model", [{"layouts": [UNMARKED]}, {"layouts": [RGBN]}, {"layouts": [], "ranges": RANGES}]
)
def test_a_stored_choice_is_not_applied_to_another_kind_of_image(png, model):
    for image in (png, Image.open(png), np.dstack(BANDS[:3])):
        with pytest.raises(DataError, match=r"bands 3,2,1 the model learned.*--bands 1,2,3"):
            bands_read(image, bands=[3, 2, 1], **model)


def test_a_stored_choice_of_the_marked_colours_suits_any_picture(png):
    assert bands_read(png, bands=[3, 2, 1], layouts=["blue green red other"]) == [1, 2, 3]


def test_arrays_and_pillow_images_get_the_models_bands(four, png):
    for image in (png, Image.open(png), np.dstack(BANDS[:3])):
        assert bands_read(image, bands=[3, 2, 1], layouts=[RGB]) == [3, 2, 1]
        assert bands_read(image, bands=[2], layouts=[RGB]) == [2, 2, 2]
    for image in (four("uint8"), np.dstack(BANDS), Image.fromarray(np.dstack(BANDS))):
        assert bands_read(image, bands=[4, 1, 2], layouts=[UNMARKED]) == [4, 1, 2]


def test_an_array_with_an_alpha_band_is_a_picture():
    assert bands_read(np.dstack([*BANDS[:3], BANDS[0] | 255]), layouts=[RGB]) == [1, 2, 3]
