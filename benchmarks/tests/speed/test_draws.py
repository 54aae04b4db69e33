import json

import pytest
from PIL import Image

from rs_bench.speed import draws


@pytest.mark.parametrize(("default", "status"), [(2.5, 0), (2.75, 1)])
def test_each_image_counts_with_its_best_round(
    default, status, bench, untrained, tmp_path, monkeypatch
):
    (images := tmp_path / "images").mkdir()
    for number in range(5):
        Image.new("RGB", (8, 8)).save(images / f"{number}.png")
    rounds = [[1, 9, 30], [7, default - 1, 10], [9, default + 1, 20], [3, 8, 40]]
    seconds = iter(time for times in rounds for time in times)
    monkeypatch.setattr(draws, "timeit", lambda work, number: next(seconds))
    options = "--count=2", "--rounds=2", "--json"
    printed = bench("draws", untrained("bayes-rcnn"), images, *options, status=status)
    assert list(json.loads(printed.out)["seconds"].values()) == [2, default, 15]
