import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer

from rs_imagery import RasterStore, tiles, write_enlarged


def noise(height, width):
    return np.random.default_rng(0).integers(60, 200, (height, width, 3), np.uint8)


def tripled(raster):
    for tile in tiles(raster.extent(), 16):
        yield tile.times(3), raster.read(tile).repeat(3, 0).repeat(3, 1)


def test_a_tiff_keeps_its_georeference_and_its_nodata(tmp_path):
    pixels = noise(20, 40)
    pixels[:5] = 0
    georeference = {
        "crs": "EPSG:32733",
        "transform": rasterio.Affine(0.6, 0.1, 5e5, 0.1, -0.6, 8e6),
    }
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 40, 20, 3, dtype="uint8", nodata=0, **georeference
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
    with RasterStore() as store:
        raster = store.open(tmp_path / "a.tif")
        write_enlarged(tmp_path / "b.tif", raster, 3, tripled(raster))
        floats = ((window, part[..., :1].astype("float32")) for window, part in tripled(raster))
        write_enlarged(tmp_path / "c.tif", raster, 3, floats)
    for name in ("b.tif", "c.tif"):
        with rasterio.open(tmp_path / "a.tif") as coarse, rasterio.open(tmp_path / name) as fine:
            assert fine.crs == coarse.crs
            assert fine.xy(119, 59, offset="lr") == pytest.approx(
                coarse.xy(39, 19, offset="lr"), abs=1e-6
            )
            assert np.array_equal(fine.dataset_mask()[::3, ::3], coarse.dataset_mask())
            assert np.array_equal(fine.read(1)[15::3, ::3], pixels[5:, :, 0])


@pytest.mark.parametrize(("image", "world"), [("a.png", "a.pgw"), ("a.tif", "a.tfw")])
def test_a_world_file_locates_the_enlargement(tmp_path, image, world):
    Image.fromarray(noise(20, 40)).save(tmp_path / image)
    (tmp_path / world).write_text("3\n0\n0\n-3\n101.5\n198.5\n")
    with RasterStore(memory=0, spill=True) as store:
        raster = store.open(tmp_path / image)
        write_enlarged(out := tmp_path / image.replace("a", "b"), raster, 3, tripled(raster))
    with rasterio.open(out) as file:
        assert file.bounds == (100, 140, 220, 200)


def test_rpcs_move_with_the_pixels(tmp_path):
    constant, east, south = [1] + [0] * 19, [0, 1] + [0] * 18, [0, 0, -1] + [0] * 17
    rpcs = RPC(0, 1, 50, 0.1, constant, south, 4, 4, 10, 0.1, constant, east, 3, 5)
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 8, 1, dtype="uint8", rpcs=rpcs).close()
    with RasterStore() as store:
        raster = store.open(tmp_path / "a.tif")
        write_enlarged(tmp_path / "b.tif", raster, 3, tripled(raster))
    with rasterio.open(tmp_path / "b.tif") as file:
        fine, coarse = (RPCTransformer(r).rowcol(10.03, 50.02, op=float) for r in (file.rpcs, rpcs))
    assert fine == pytest.approx(np.multiply(coarse, 3))


def test_control_points_move_with_the_pixels(tmp_path):
    georeference = {"crs": "EPSG:4326", "gcps": [GroundControlPoint(2, 5, 10, 50)]}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 8, 8, 1, dtype="uint8", **georeference).close()
    with RasterStore() as store:
        raster = store.open(tmp_path / "a.tif")
        write_enlarged(tmp_path / "b.tif", raster, 3, tripled(raster))
    with rasterio.open(tmp_path / "b.tif") as file:
        assert [(p.row, p.col, p.x, p.y) for p in file.gcps[0]] == [(6, 15, 10, 50)]


@pytest.mark.parametrize("bands", [3, 4])
def test_a_png_keeps_its_alpha_and_appears_whole_or_not_at_all(tmp_path, bands):
    pixels = np.dstack([noise(20, 40), noise(20, 40)[..., 0]])[..., :bands]
    Image.fromarray(pixels).save(tmp_path / "a.png")

    def interrupted(raster):
        yield next(tripled(raster))
        raise KeyboardInterrupt

    with RasterStore() as store:
        raster = store.open(tmp_path / "a.png")
        write_enlarged(tmp_path / "b.png", raster, 3, tripled(raster))
        with pytest.raises(KeyboardInterrupt):
            write_enlarged(tmp_path / "b.png", raster, 3, interrupted(raster))
    assert np.array_equal(Image.open(tmp_path / "b.png"), pixels.repeat(3, 0).repeat(3, 1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.png"]
