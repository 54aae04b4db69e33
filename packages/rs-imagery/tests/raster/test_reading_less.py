import numpy as np
import pytest
import rasterio

from rs_imagery import RasterStore, Reading, Window, cropped
from rs_imagery.demo.survey import DEMO_GRID, write_tile
from rs_imagery.raster.bands.stretch import gammas_for

RAMP = np.dstack([*np.indices((2100, 2100), np.int16) // 9, np.full((2100, 2100), 50)]).astype("u1")


def test_overviews_are_read_when_shrinking_and_lie_where_the_image_does(tmp_path):
    write_tile(path := tmp_path / "a.tif", RAMP, DEMO_GRID)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 4], rasterio.enums.Resampling.average)
        file.write(np.full((2100, 2100), 200, "u1"), 3)  # Only the overviews are still 50.
    with RasterStore() as store:
        part = cropped(store.open(path), Window(900, 450, 1000, 1000), None)
        fine, coarse = (part.read(Window(90, 90, 9, 9), scale) for scale in (0.6, 0.2))
    assert (fine[0, 0, 2], coarse[0, 0, 2]) == (200, 50)
    assert coarse[0, 0, :2] == pytest.approx(RAMP[450 + 452, 900 + 452, :2], abs=1)


@pytest.mark.parametrize("suffix", ["tif", "jp2"])
def test_one_sweep_needs_no_copy(suffix, tmp_path):
    options = {"reversible": True, "quality": 100} if suffix == "jp2" else {}
    grid = {"crs": DEMO_GRID.crs, "transform": DEMO_GRID.transform, "dtype": "uint8"}
    with rasterio.open(
        path := tmp_path / f"a.{suffix}", "w", None, 2100, 2100, 3, **grid, **options
    ) as file:
        file.write(RAMP.transpose(2, 0, 1))
    with RasterStore(verify=False) as store:
        store.swept = ()
        raster, window = store.open(path), Window(1500, 700, 50, 50)
        assert raster.source == path
        assert np.array_equal(raster.read(window), RAMP[window.slices])


def test_full_depth_keeps_fine_steps_and_bright_objects(tmp_path):
    sea = np.random.default_rng(0).exponential(1, (200, 200, 4)) ** 2 * 0.01
    sea[0, :4] = np.array([0.05, 0.05001, 5, 50])[:, None]
    write_tile(path := tmp_path / "radar.tif", sea.astype("f4"), DEMO_GRID)
    with RasterStore(reading=Reading(full_depth=True)) as store:
        seen = store.open(path).rendering
        gammas = gammas_for([seen.statistics], seen.ranges)
        store.reading = Reading(ranges=seen.ranges, full_depth=True, gammas=gammas)
        pixels = (raster := store.open(path)).read(raster.extent())
    assert np.median(pixels) == pytest.approx(0.25, abs=0.02)
    assert (np.diff(pixels[0, :4, 0]) > 0).all()
    assert pixels.max() < 4
