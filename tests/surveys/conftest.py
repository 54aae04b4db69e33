"""A detector that finds bright patches exactly, and a scene of them, so that counts are known."""

import csv

import numpy as np
import pytest
import shapely
import torch
from scipy import ndimage

from fgaa.app import APP
from rs_boxes import Detections, from_xyxy
from rs_engine.hardware import Hardware
from rs_imagery.demo.survey import DEMO_GRID, write_tile
from rs_imagery.results import geojson
from rs_imagery.results.features import MapLayer

SIDE = 900
JITTER = np.random.default_rng(0).integers(-14, 15, (225, 2))
CENTRES = 30 + 60 * np.array(list(np.ndindex(15, 15))) + JITTER


class Patches(torch.nn.Module):
    upright, nms_iou = True, 0.3

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.tensor(190))
        self.windows, self.limit = 0, None

    def features(self, images):
        return [torch.ones_like(images[:, :3, ::4, ::4])]

    def search(self, images):
        found = []
        for image in images:
            if self.windows == self.limit:
                raise KeyboardInterrupt
            self.windows += 1
            spans = ndimage.find_objects(ndimage.label(image[0] > self.level)[0])
            edges = torch.tensor([(x.start, y.start, x.stop, y.stop) for y, x in spans]).view(-1, 4)
            boxes = from_xyxy(edges.float())
            found.append(Detections(boxes, torch.full((len(boxes),), 0.9), edges[:, 0].long() * 0))
        return found, self.features(images)


def huts(seed=0):
    pixels = np.random.default_rng(seed).integers(60, 100, (SIDE, SIDE, 3), np.uint8)
    for x, y in CENTRES:
        pixels[y - 6 : y + 6, x - 11 : x + 11] = 250
    return pixels


@pytest.fixture(scope="session")
def centres():
    return CENTRES


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    write_tile(path := tmp_path_factory.mktemp("survey") / "scene.tif", huts(), DEMO_GRID)
    return path


@pytest.fixture(scope="session")
def patches():
    sizes = {"data.scale": 1, "data.window": 128, "data.gsd": 0.5, "data.dota_enlargement": None}
    sizes |= {"predict.window": 384, "predict.overlap": 64, "predict.scales": 1}
    settings = APP.resolved(APP.presets["small"], sizes)
    return lambda: APP.assemble(Patches(), settings, ("<b>hut",), Hardware.choose("cpu", "float32"))


@pytest.fixture(scope="session")
def calibrated(patches, tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    corners = CENTRES[:, None] + [(-11, -6), (11, -6), (11, 6), (-11, 6)]
    for n in range(12):
        grid = DEMO_GRID.moved(2000 * n, 5000)
        write_tile(root / f"{n}.tif", huts(n + 1)[:360, :360], grid)
        shown = corners[(CENTRES < 360).all(1)][n % 2 :]  # Some detections are wrong.
        fields = {"class": ["<b>hut"] * len(shown)}
        geojson.write(root / f"{n}.geojson", MapLayer.of(grid.to_map(shown), fields, grid.crs))
    return patches().calibrate(root)


@pytest.fixture
def rectangles():
    def layer(edges, **fields):
        shapes = shapely.transform(shapely.box(*np.transpose(edges)), DEMO_GRID.to_map)
        return MapLayer(shapes, fields, DEMO_GRID.crs, "zones")

    return layer


@pytest.fixture
def rows():
    return lambda path: list(csv.DictReader(path.read_text("utf-8").splitlines()))
