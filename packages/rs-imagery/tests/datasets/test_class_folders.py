import numpy as np
import pytest
import torch
from PIL import Image

from rs_imagery import ClassSamples, DataError, Raster, classes_of, read_class_folders


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def named(images):
    return [(path.name, name) for path, name in images]


def test_splits_case_nesting_and_litter(tmp_path):
    touch(tmp_path, "Train/Sea/a.JPG", "Train/Sea/deep/b.png", "Train/a city/c.tif")
    touch(tmp_path, "valid/sea/d.jpg", "valid/sea/._d.jpg", "valid/sea/Thumbs.db", "Train/e.jpg")
    dataset = read_class_folders(tmp_path)
    split = dataset.split()
    train = named(dataset.labelled(split.train))
    assert train == [("a.JPG", "Sea"), ("b.png", "Sea"), ("c.tif", "a city")]
    assert named(dataset.labelled(split.val)) == [("d.jpg", "Sea")]
    assert dataset.notes == (
        "Only images in a class's folder are used. That leaves out 1 image, such as Train/e.jpg.",
    )


def test_testing_beside_training_is_the_test_split(tmp_path):
    touch(tmp_path, "Training/sea/a.png", "Testing/sea/b.png")
    assert named(read_class_folders(tmp_path).splits["test"]) == [("b.png", "sea")]


def test_a_fifth_of_each_class_is_held_out_but_never_its_last_image(tmp_path):
    touch(tmp_path, *(f"sea/{n}.png" for n in range(10)), "test/1.png", "test/2.png", "rare/1.png")
    dataset = read_class_folders(tmp_path)
    split = dataset.split()
    train, val = dataset.labelled(split.train), dataset.labelled(split.val)
    assert classes_of(train) == ("rare", "sea", "test")
    assert [name for _, name in val] == ["sea", "sea", "test"]
    assert sorted(train + val) == dataset.splits["all"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["sea/a.png", "SEA/b.png", "city/notes.txt"], "only the class"),
        (["train/sea/a.png", "val/city/a.png"], "only the class 'sea'"),
        (["a.png"], "no folders of images"),
        (["train/a.png", "val/a.png"], "no folders of images"),
        (["val/sea/a.png", "val/city/a.png"], "no training split"),
    ],
)
def test_what_cannot_be_trained_on_is_named(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_class_folders(touch(tmp_path, *files)).split()


def test_samples_are_balanced_seeded_and_leave_torchs_state_alone():
    noise = np.random.default_rng(0).integers(256, size=(20, 50, 3), dtype=np.uint8)
    images = [(Raster.of(noise), label) for label in (0, 0, 0, 1)]
    plain, augmented = (ClassSamples(images, 32, 0.5, on) for on in (False, True))
    state = torch.get_rng_state()
    samples = [augmented[n] for n in range(20)]
    assert torch.equal(state, torch.get_rng_state())
    assert sum(label for _, label in samples) == 10
    torch.rand(1)
    assert all(torch.equal(augmented[n][0], samples[n][0]) for n in range(20))
    assert sum(not torch.equal(plain[n][0], samples[n][0]) for n in range(20)) > 10


def test_a_square_stays_inside_the_image():
    pixels = np.random.default_rng(0).integers(256, size=(20, 50, 3), dtype=np.uint8)
    raster = Raster.of(Image.fromarray(pixels))
    assert np.array_equal(raster.square(30, 10, 8, 8), pixels[6:14, 26:34])
    assert np.array_equal(raster.square(49, -3, 8, 8), pixels[:8, 42:])
    assert np.array_equal(raster.square(25, 0, 99, 20), pixels[:, 15:35])
