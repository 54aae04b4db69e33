import numpy as np
import pytest
import torch
from PIL import Image

from rs_boxes import to_corners
from rs_imagery import draw_boxes


def test_bars_and_the_thin_outline_show_the_columns():
    spreads = {"centre_std_px": 0, "width_std_px": 10, "height_std_px": 20, "angle_std": 0}
    values = {"epistemic": 0.25e-8, "aleatoric": 0.125} | spreads
    columns = {name: torch.tensor([float(value)]) for name, value in values.items()}
    corners, black = (
        to_corners(torch.tensor([[100.0, 80, 100, 60, 0]])),
        Image.new("RGB", (200, 200)),
    )
    picture = draw_boxes(black, corners, torch.tensor([0]), ["a"], columns=columns)
    pixels = np.asarray(picture)[:200]
    bars = [(pixels == colour).all(2).any(0).sum() for colour in ((255, 80, 255), (255, 255, 255))]
    assert bars == pytest.approx([40 / 5, 40 / 2], abs=1)
    rows, columns = pixels.any(2).nonzero()
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (40, 160, 30, 130)
