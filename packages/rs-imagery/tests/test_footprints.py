import hashlib

import pytest
import shapely

from rs_imagery import Scene, fingerprint, overlapping


def test_a_fingerprint_is_what_stored_models_hold(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert fingerprint(tmp_path / "a") == hashlib.sha256(b"3abcabc").hexdigest()[:16]


@pytest.mark.parametrize(
    ("learned", "expected"),
    [(None, [True, True, True, False]), (shapely.box(0, 0, 50, 50), [True, True, False, False])],
)
def test_scenes_overlap_by_content_and_area(tmp_path, learned, expected):
    for name, content in (("a", b"same"), ("renamed", b"same"), ("b", b"other")):
        (tmp_path / name).write_bytes(content)
    areas = None, shapely.box(40, 40, 90, 90), shapely.box(50, 0, 90, 50)
    scenes = [Scene("", tmp_path / "renamed", None, area=area) for area in areas]
    footprint = Scene("", tmp_path / "a", None, area=learned).footprint()
    assert overlapping([*scenes, Scene("", tmp_path / "b", None)], [footprint]) == expected
