import json

import numpy as np
import pytest
import rasterio
from PIL import Image

import fgaa


@pytest.fixture(scope="session")
def survey(write_scenes):
    """A labelled dataset of twelve images that `run` has not seen."""
    root = write_scenes("survey", train=20, val=1) / "train"
    for folder in ("images", "labelTxt"):
        for learned in sorted((root / folder).iterdir())[:8]:
            learned.unlink()
    return root


@pytest.fixture(scope="session")
def model(run, survey, tmp_path_factory):
    return fgaa.load(run).calibrate(survey, out=tmp_path_factory.mktemp("model") / "m.safetensors")


@pytest.fixture(scope="session")
def found(model, survey, tmp_path_factory):
    return model.predict_to_folder(survey / "images", tmp_path_factory.mktemp("found")).folder


@pytest.fixture(scope="session")
def busiest(found, survey):
    """The image in which the model keeps most."""
    results = (json.loads(file.read_text()) for file in found.glob("*.json"))
    return survey / "images" / max(results, key=lambda result: len(result["detections"]))["image"]


@pytest.fixture(scope="session")
def page_data():
    def read(page):
        text = page.read_text("utf-8")
        return json.loads(text.split('type="application/json">')[1].split("</script>")[0])

    return read


@pytest.fixture
def geotiff(survey, tmp_path):
    """Writes some of the survey's images in a row, at 1 m a pixel, after a change to the pixels."""

    def write(change=lambda pixels: pixels, count=1):
        images = sorted((survey / "images").iterdir())[:count]
        pixels = change(np.hstack([np.asarray(Image.open(image)) for image in images]))
        grid = {"crs": "EPSG:32631", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 5_000_000)}
        height, width, _ = pixels.shape
        with rasterio.open(
            path := tmp_path / "row.tif", "w", "GTiff", width, height, 3, dtype="uint8", **grid
        ) as file:
            file.write(pixels.transpose(2, 0, 1))
        return path

    return write
