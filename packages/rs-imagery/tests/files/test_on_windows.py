"""Rules of Windows' file systems, imitated where this is another system."""

import os
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from rs_imagery import Raster, fingerprint, fingerprints, read_dataset, whole
from rs_imagery.files import finding as files
from rs_imagery.raster.writing import write_enlarged
from rs_imagery.sampling.patch_pairs import find_sharp_images
from rs_imagery.windows import Window

two_roots = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's roots / and //")


def picture(path, value=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), value).save(path)
    return path


def on_another_drive(path):
    """To pathlib, `//` and `/` are as far apart as two drives."""
    return Path(f"/{path}")


@pytest.mark.parametrize(
    ("paths", "shared"),
    [
        (["C:/Data/a/1.png", "c:/data/b/c/2.png"], PureWindowsPath("C:/data")),
        (["C:/a/1.png", "C:/b/1.png"], PureWindowsPath("C:/")),
        (["C:/a/1.png"], PureWindowsPath("C:/a")),
        (["C:/a/1.png", "D:/a/1.png"], PureWindowsPath()),
        (["C:/a/1.png", "//server/share/a/1.png"], PureWindowsPath()),
    ],
)
def test_only_files_on_one_drive_share_a_folder(paths, shared):
    assert files.shared_folder([PureWindowsPath(path) for path in paths]) == shared


def test_fingerprints_on_one_drive_keep_the_names_that_checkpoints_hold(tmp_path, monkeypatch):
    first, second = picture(tmp_path / "set/a/1.png"), picture(tmp_path / "set/ab/c/2.png")
    monkeypatch.chdir(tmp_path)
    assert list(fingerprints([first])) == ["1.png"]
    assert list(fingerprints([first, second.relative_to(tmp_path)])) == ["a/1.png", "ab/c/2.png"]


@two_roots
def test_fingerprints_across_drives(tmp_path):
    paths = [picture(tmp_path / "a/1.png"), on_another_drive(picture(tmp_path / "b/1.png", 9))]
    assert fingerprints(paths) == {str(path): fingerprint(path) for path in paths}


@two_roots
def test_twins_are_found_with_images_on_two_drives(tmp_path):
    sharp, coarse = picture(tmp_path / "HR/1.png"), picture(tmp_path / "LR/1.png")
    far = on_another_drive(picture(tmp_path / "more/2.png"))
    assert find_sharp_images([sharp, coarse, far])[0] == {sharp: coarse, far: None}


def test_an_edit_is_seen_where_ctime_is_the_time_of_creation(tmp_path, monkeypatch):
    def stat(path):
        real = os.stat(path)  # noqa: PTH116
        return SimpleNamespace(st_size=real.st_size, st_mtime_ns=real.st_mtime_ns, st_ctime_ns=0)

    path, seen = tmp_path / "file", set()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", stat)
        for second, content in enumerate((b"one", b"two")):
            path.write_bytes(content)
            os.utime(path, (second, second))
            seen.add(fingerprint(path))
    assert len(seen) == 2


def test_a_folder_takes_the_place_of_an_empty_one_only(tmp_path, monkeypatch):
    def replace(source, target, replace=os.replace):
        if Path(target).is_dir():
            raise PermissionError("Access is denied")
        replace(source, target)

    def write(name):
        with whole(out) as partial:
            picture(partial / name)

    monkeypatch.setattr(os, "replace", replace)
    (out := tmp_path / "out").mkdir()
    write("1.png")
    with pytest.raises(OSError, match="not empty"):
        write("2.png")
    assert sorted(tmp_path.rglob("*")) == [out, out / "1.png"]


def test_nothing_is_made_in_a_private_folder(tmp_path, monkeypatch):
    """On Windows it would inherit that folder's permissions, and keep them when moved."""
    modes = []

    def mkdir(path, mode=0o777, mkdir=os.mkdir):
        modes.append(mode)
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", mkdir)
    with whole(tmp_path / "a.txt") as partial:
        partial.touch()
    pixels = np.zeros((8, 8, 3), np.uint8)
    write_enlarged(tmp_path / "b.png", Raster.of(pixels), 1, [(Window(0, 0, 8, 8), pixels)])
    assert modes == [0o777, 0o777]
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", "b.png"}


def test_a_copied_yolo_dataset_reads_the_images_that_it_names(tmp_path):
    """Its data.yaml still names the original, on Windows by a path that starts with a drive."""
    for root in (original := tmp_path / "original", copy := tmp_path / "copy"):
        picture(root / "images/train/1.png")
        (labels := root / "labels/train").mkdir(parents=True)
        (labels / "1.txt").write_bytes(b"0 0.5 0.5 0.5 0.5")
    page = f"train: {original / 'images/train'}\nnames: [ship]"
    (copy / "data.yaml").write_text(page, encoding="utf-8")
    assert read_dataset(copy).splits["train"][0].image == original / "images/train/1.png"
