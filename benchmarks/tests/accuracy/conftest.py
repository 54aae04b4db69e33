import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def squares(tmp_path):
    """A validation split of three images with odd sides, in which a white square is a ship."""
    split = tmp_path / "squares/val"
    for folder in ("images", "labelTxt"):
        (split / folder).mkdir(parents=True)
    for number, (x, y) in enumerate([(4, 10), (30, 20), (16, 40)]):
        pixels = np.full((65 + 2 * number, 71, 3), 40, np.uint8)
        pixels[y : y + 16, x : x + 16] = 255
        Image.fromarray(pixels).save(split / f"images/{number}.png")
        corners = f"{x} {y} {x + 16} {y} {x + 16} {y + 16} {x} {y + 16}"
        (split / f"labelTxt/{number}.txt").write_text(f"{corners} ship 0")
    return split.parent
