"""`score` matches the results of images that share a stem, as `predict` names them."""

import pytest
from PIL import Image

import fgaa
from rs_imagery import DataError, distinct_stems, find_images


def corners(x):
    return f"{x} 10 {x + 20} 10 {x + 20} 20 {x} 20"


@pytest.fixture
def lefts(tmp_path):
    """Return the left edge of each image's one ship, by image."""
    lefts = {}
    for x, (split, flight) in enumerate([("train", "f0"), ("val", "f1"), ("val", "f2")]):
        image = tmp_path / "data" / split / "images" / flight / "DJI 1.png"
        labels = tmp_path / "data" / split / "labelTxt" / flight / "DJI 1.txt"
        for path in (image, labels):
            path.parent.mkdir(parents=True)
        Image.new("RGB", (100, 40)).save(image)
        labels.write_text(f"{corners(30 * x)} ship")
        lefts[image] = 30 * x
    return lefts


def score(root, split, rows):
    (root / "Task1_ship.txt").write_text("".join(f'"{n}" 0.9 {corners(x)}\n' for n, x in rows))
    return fgaa.score(root / "Task1_ship.txt", root / "data", split).map50


@pytest.mark.parametrize(
    ("split", "predicted"), [("val", "val"), ("train", "train"), ("train", "")]
)
def test_each_result_goes_to_its_own_image(tmp_path, lefts, split, predicted):
    names = distinct_stems(find_images([tmp_path / "data" / predicted], distinct_names=False))
    rows = [(names[image], x) for image, x in lefts.items() if split in image.parts]
    assert score(tmp_path, split, rows) == pytest.approx(1)


def test_a_stem_that_two_images_have_is_refused(tmp_path, lefts):
    with pytest.raises(DataError, match=r"line 1: .*could be .*f1.* or .*f2"):
        score(tmp_path, "val", [("DJI 1", 30)])


def test_the_first_of_two_runs_keeps_the_bare_stem(tmp_path, lefts):
    assert score(tmp_path, "val", [("DJI 1", 60), ("f1-DJI 1-png", 30)]) == pytest.approx(1)
