"""Pictures for a report."""

import base64
import io

import numpy as np
from PIL import Image

from rs_engine.reports.page import Picture


def test_a_photo_is_made_from_an_array_as_from_a_pillow_image():
    pixels = np.full((8, 16, 3), (200, 100, 0), np.uint8)
    photo = Picture.photo("field", pixels)
    decoded = Image.open(io.BytesIO(base64.b64decode(photo.data_url.partition(",")[2])))
    np.testing.assert_allclose(np.asarray(decoded, float), pixels, atol=2)
    assert photo == Picture.photo("field", Image.fromarray(pixels))
