"""The Python examples in the manual run from top to bottom, with a tiny network."""

import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from bayes_rcnn.app import APP as BAYES_RCNN
from fgaa.app import APP as FGAA
from rs_engine.config.settings import changed
from rs_imagery import write_demo_dataset

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("page", "steps"), [("python.md", 150), ("own-modules.md", 2)])
def test_a_page_works(page, steps, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("rs_engine"), "level", logging.NOTSET)
    for app in (FGAA, BAYES_RCNN):
        monkeypatch.setitem(app.presets, "small", changed(app.presets["small"], tiny_settings))
    write_demo_dataset(Path("survey"), train=8, val=16)
    write_demo_dataset(Path("new-region"), train=1, val=16, seed=1)
    shutil.copytree("survey/train/images", "more-scenes")
    (photo := Image.open(min(Path("more-scenes").iterdir()))).save("photo.png")
    grid = rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 4e6)
    with rasterio.open(
        "scene.tif", "w", "GTiff", *photo.size, 3, "EPSG:32631", grid, "uint8"
    ) as file:
        file.write(np.array(photo).transpose(2, 0, 1))

    examples = re.findall(
        r"```python\n(.*?)```", (DOCS / "how-to" / page).read_text("utf-8"), re.DOTALL
    )
    program = "\n".join(examples).replace("minutes=20", f"steps={steps}")
    exec(re.sub(r"minutes=5|steps=500", "steps=2", program), {})
    assert len(list(Path("runs").glob("*/report.html"))) == program.count(".train(")
