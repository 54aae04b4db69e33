import shutil
from dataclasses import replace

import pytest

from rs_imagery import DataError, read_dataset, write_demo_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("three")
    write_demo_dataset(root, train=1, val=2, seed=1)
    shutil.move(root / "val", root / "test")
    write_demo_dataset(root, train=5, val=3)
    return read_dataset(root)


@pytest.mark.parametrize(
    ("train_on", "score_on", "sizes"),
    [
        ((), None, (5, 3)),
        ((), "test", (5, 2)),
        (("Train", "valid", "val"), "TEST", (8, 2)),
        (("train", "test"), None, (7, 3)),
    ],
)
def test_named_splits_are_joined(dataset, train_on, score_on, sizes):
    assert tuple(map(len, dataset.for_training(train_on, score_on).splits.values())) == sizes


def test_a_missing_val_is_held_out_even_if_named(dataset):
    without = replace(dataset, splits={"trainval": dataset.splits["train"]})
    assert tuple(map(len, without.for_training((), "Val").splits.values())) == (4, 1)
    assert (dataset.split_like("Valid"), without.split_like("val")) == ("val", None)


def test_nothing_is_scored_that_was_trained_on(dataset):
    splits = dataset.for_training(["train", "val"]).splits
    train, val = ({scene.image for scene in scenes} for scenes in splits.values())
    assert len(train | val) == 8
    assert val
    assert not train & val
    with pytest.raises(DataError, match="both trained and scored"):
        dataset.for_training(["train", "val"], "val")
    with pytest.raises(DataError, match="no labelled split 'tests'"):
        dataset.for_training((), "tests")
