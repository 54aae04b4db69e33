"""The page in Chromium: from `predict`, through corrections, to a count and a fine-tuned model."""

import json
import math
import shutil

import pytest
from playwright.sync_api import sync_playwright

import fgaa as package


@pytest.fixture
def page():
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1366, "height": 700}
        )
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda request: request.url.startswith("http") and faults.append(request)
        )
        yield page
        assert not faults


def save(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return json.loads(path.read_text())


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def on_screen(page, x, y):
    page.evaluate("new Promise(requestAnimationFrame)")  # A box takes clicks once it is drawn.
    point = page.evaluate("([x, y]) => stage.getAbsoluteTransform().point({x, y})", [x, y])
    canvas = page.locator("#canvas").bounding_box()
    return canvas["x"] + point["x"], canvas["y"] + point["y"]


def draw(page, corners):
    """Drag along the box's axis, and click on its side."""
    a, b, c, d = corners
    page.mouse.move(*on_screen(page, *((a + d) / 2).tolist()))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *((b + c) / 2).tolist()), steps=2)
    page.mouse.up()
    page.mouse.click(*on_screen(page, *((a + b) / 2).tolist()))


def centre(box):
    return [sum(values) / 4 for values in zip(*box["corners"], strict=True)]


def test_edits_are_undone_survive_a_reload_and_are_saved(page, found, page_data, tmp_path):
    page.goto((found / "review.html").as_uri())
    file, data = tmp_path / "labels.json", page_data(found / "review.html")
    first, *rest = before = save(page, file)["tiles"][0]["objects"]
    page.mouse.click(*on_screen(page, *centre(first)))
    page.get_by_role("button", name="Reject").click()
    assert len(save(page, file)["tiles"][0]["objects"]) == len(rest)
    press(page, "Control+z")
    assert save(page, file)["tiles"][0]["objects"] == before

    press(page, "+ b 2 e e ArrowRight Shift+ArrowUp Enter")
    page.reload()
    assert page.locator("#tally").inner_text().startswith("1 of")
    tile = (content := save(page, file))["tiles"][0]
    *unchanged, added = tile["objects"]
    assert (unchanged, added["class"], tile["done"]) == (before, data["classes"][1], True)
    (x1, y1), (x2, y2), *_ = added["corners"]
    assert math.degrees(math.atan2(y2 - y1, x2 - x1)) == pytest.approx(6, abs=0.01)
    assert page.locator("#classes").inner_text().count("<i>$car$") == 1

    page.evaluate("localStorage.clear()")
    page.reload()
    assert page.locator("#tally").inner_text().startswith("0 of")
    page.locator("#file").set_input_files(file)
    page.get_by_text("Tiles opened").wait_for()
    again = save(page, file)["tiles"][0]["objects"]
    assert [centre(box) for box in again] == [
        pytest.approx(centre(box), abs=0.01) for box in content["tiles"][0]["objects"]
    ]


def test_the_loop_ends_in_a_count_and_a_new_model(
    page, fgaa, model, found, survey, page_data, tmp_path
):
    fgaa("audit", found, "--tiles=10", "--seed=2")
    page.goto((found / "audit.html").as_uri())
    dataset = package.open_dataset(survey)
    scenes = {str(scene.image): scene.objects for scene in dataset.splits["all"]}
    for tile in page_data(found / "audit.html")["tiles"]:
        page.evaluate("boxes().forEach((box) => { box.state = 'rejected'; })")  # to save keystrokes
        truth, (x, y, width, height) = scenes[tile["image"]["path"]], tile["window"]
        for (u, v, *_), corners, label in zip(
            truth.boxes, truth.polygons, truth.labels, strict=True
        ):
            if x <= u < x + width and y <= v < y + height:
                draw(page, corners)
                press(page, f"{model.classes.index(dataset.classes[label]) + 1} Escape")
        press(page, "Enter")
    save(page, file := tmp_path / "audit-checked.json")

    counted = json.loads(fgaa("audit", found, "--checked", file, "--json").out)["classes"]
    true = package.audit(found, tiles=10, seed=2, checked=survey).classes
    assert {name: (n["low"], n["estimate"], n["high"]) for name, n in counted.items()} == {
        name: (n["low"], n["estimate"], n["high"]) for name, n in true.items()
    }
    quick = "--steps=2", "--set=data.window=128", "--set=model.rpn.proposals=300"
    printed = fgaa("train", file, "--init", model.file, "--out", tmp_path / "tuned", *quick)
    assert "starting model" in printed.out
    assert package.load(tmp_path / "tuned").classes == model.classes
