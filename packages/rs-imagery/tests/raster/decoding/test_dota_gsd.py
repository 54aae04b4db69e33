import pytest

from rs_imagery.raster.decoding.dota_gsd import dota_gsd


def written(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    ("header", "gsd"),
    [
        ("imagesource:GoogleEarth\r\ngsd:0.255589285596\r\n", 0.255589285596),
        ("\ufeffGSD: 2\n", 2),
        ("imagesource:GF\rgsd:8.1e-01".encode("utf-16"), 0.81),
        *((f"gsd:{value}\n", None) for value in ("null", "None", "", "0", "-1", "nan", "1e999")),
        ("gsd:\n1 1 2 1 2 2 1 2 ship 0", None),
        ("1 1 2 1 2 2 1 2 gsd:5 0", None),
    ],
)
def test_the_line_is_read_as_people_save_it(tmp_path, header, gsd):
    written(tmp_path, {"labelTxt/a.txt": header})
    assert dota_gsd(tmp_path / "images/a.png") == gsd


@pytest.mark.parametrize(
    ("image", "files", "gsd"),
    [
        ("Images/P1.png", {"labelTxt-v1.5/DOTA-v1.5_train/p1.TXT": "gsd:1"}, 1),
        ("images/part1/images/P1.png", {"labelTxt/P1.txt": "", "meta/P1.txt": "gsd:1"}, 1),
        ("images/val/a.png", {"annfiles/val/a.txt": "gsd:1", "annfiles/train/a.txt": "gsd:2"}, 1),
        ("images/val/a.png", {"labelTxt/train/a.txt": "gsd:2"}, None),
        ("images/a.png", {"labelTxt/a.txt": "gsd:1", "meta/a.txt": "gsd:2"}, None),
        ("photos/a.png", {"labelTxt/a.txt": "gsd:1"}, None),
    ],
)
def test_only_the_images_own_files_count(tmp_path, image, files, gsd):
    written(tmp_path, {**files, image: "", "images/train/a.png": ""})
    assert dota_gsd(tmp_path / image) == gsd
