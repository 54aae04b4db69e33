"""Nothing that is held out repeats or overlaps what is trained on."""

import shutil
from collections import Counter
from itertools import chain, product

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
import torch
from PIL import Image
from rasterio import Affine

from rs_boxes import Objects
from rs_imagery import Dataset, Scene, fingerprint
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.rule import NO_SCORE, hold_out

UTM = "EPSG:32631"


def texture(seed, side=64):
    """Return an image with detail at a coarse and at a fine scale."""
    random = np.random.default_rng(seed)
    coarse, fine = (
        np.array(
            Image.fromarray(random.integers(high, size=(n, n), dtype="uint8")).resize((side,) * 2)
        )
        for high, n in ((170, 6), (80, side // 2))
    )
    return Image.fromarray(coarse + fine).convert("RGB")


def labelled(image, centres=((32, 32),), labels=0):
    corners = torch.tensor([[-3.0, -2], [3, -2], [3, 2], [-3, 2]])
    polygons = torch.tensor(centres).view(-1, 1, 2) + corners
    labels = torch.tensor(labels).expand(len(polygons))
    return Scene(image.stem, image, Objects.from_polygons(polygons, labels))


def plain(path, seed, side=64, **objects):
    path.parent.mkdir(exist_ok=True)
    texture(seed, side).save(path)
    return labelled(path, **objects)


def georeferenced(path, x, y, side=64, crs=UTM, gsd=1, **objects):
    transform = Affine(gsd, 0, x, 0, -gsd, y)
    with rasterio.open(path, "w", "GTiff", side, side, 1, crs, transform, "uint8") as file:
        file.update_tags(name=path.name)
    return labelled(path, **objects)


def lattice(side, step=20):
    return list(product(range(step // 2, side, step), repeat=2))


def map_area(scenes):
    """Return their union in UTM, worked out by pyproj."""
    shapes = []
    for scene in scenes:
        with rasterio.open(scene.image) as file:
            area = scene.area or shapely.box(0, 0, file.width, file.height)
            area = shapely.affinity.affine_transform(area, file.transform.to_shapely())
            to_utm = pyproj.Transformer.from_crs(file.crs, UTM, always_xy=True).transform
        shapes.append(shapely.transform(area, to_utm, interleaved=False))
    return shapely.union_all(shapes)


def split(train, val=None):
    splits = {"all": train} if val is None else {"train": train, "val": val}
    dataset = Dataset(train[0].image.parent, ("a", "b", "c"), splits).for_training()
    return dataset.splits["train"], dataset.splits["val"], " ".join(dataset.notes)


def names(scenes):
    return [scene.name for scene in scenes]


def count(scenes):
    return Counter(chain(*(scene.labels for scene in scenes)))


@pytest.mark.parametrize("copy", ["renamed", "saved again", "shrunk", "turned", "augmented"])
def test_copies_stay_on_one_side(tmp_path, copy):
    scenes = []
    for n in range(20):
        name = f"p{n}_jpg.rf.{n:032x}" if copy == "augmented" else f"p{n}"
        scenes.append(plain(first := tmp_path / f"{name}.png", n, 128))
        second = tmp_path / f"q{n}.jpg"
        if copy == "renamed":
            shutil.copy(first, second)
        elif copy == "augmented":
            texture(n + 99).save(second := tmp_path / f"p{n}_jpg.rf.{n + 99:032x}.jpg")
        else:
            pixels = texture(n, 128)
            edits = {"shrunk": pixels.resize((90, 90)), "turned": pixels.rotate(90)}
            edits.get(copy, pixels).save(second, quality=70)
        scenes.append(labelled(second))
    _, val, _ = split(scenes)
    assert sorted(Counter(name[1:].split("_")[0] for name in names(val)).values()) == [2] * 4


@pytest.mark.parametrize(
    "pattern", ["DJI_{:04}", "img_12_{}", "2024_01_05_1040_{}", "a_0_0_99_9{}"]
)
def test_names_that_only_look_related_are_not_grouped(tmp_path, pattern):
    train, val, _ = split([plain(tmp_path / f"{pattern.format(n)}.png", n) for n in range(10)])
    assert (len(train), len(val)) == (8, 2)


def test_the_same_background_with_other_objects_is_no_copy(tmp_path):
    scenes = []
    for n in range(10):
        pixels = texture(0, 128)
        pixels.paste("white", (10 * n, 50, 10 * n + 10, 58))
        pixels.save(image := tmp_path / f"{n}.png")
        scenes.append(labelled(image))
    assert len(split(scenes)[1]) == 2


TILE_NAMES = {
    "mmrotate": "{p}__64__{x}___{y}.png",
    "devkit": "{p}__1.0__{x}___{y}.png",
    "roboflow": "{p}__64__{x}___{y}_png.rf.0123456789abcdef0123456789abcdef.jpg",
    "sahi": "{p}_{x}_{y}_{right}_{bottom}.png",
    "pixels": "{p}_{y}_{x}.jpg",
    "rows": "{p}_r{row}_c{column}.png",
    "isaid": "{p}_{y}_{bottom}_{x}_{right}.png",
    "sized": "{p}_{x}_{y}_64_64.png",
    "side": "{p}_{x}_{y}_64.png",
    "suffix": "{p}_{x}_{y}_rgb.png",
    "counted": "{p}_{number}.png",
}


def tiled(folder, naming, parent, across):
    """Return tiles of 64 px at steps of 48, each with its rectangle in the parent image."""
    whole, tiles = texture(parent, 48 * across + 16), []
    for row, column in np.ndindex(across, across):
        x, y = 48 * column, 48 * row
        fields = {"x": x, "y": y, "right": x + 64, "bottom": y + 64, "row": row, "column": column}
        fields["number"] = row * across + column + 1
        image = folder / TILE_NAMES[naming].format(p=f"P{parent}", **fields)
        whole.crop((x, y, x + 64, y + 64)).save(image)
        tiles.append((labelled(image), shapely.box(x, y, x + 64, y + 64)))
    return tiles


@pytest.mark.parametrize("naming", TILE_NAMES)
def test_tiles_of_one_parent_stay_on_one_side(tmp_path, naming):
    train, val, _ = split([s for n in range(5) for s, _ in tiled(tmp_path, naming, n, 2)])
    assert (len(train), len(val), len({name[:2] for name in names(val)})) == (16, 4, 1)


@pytest.mark.parametrize("naming", ["mmrotate", "sahi", "rows", "isaid", "counted"])
def test_of_a_single_parents_tiles_one_end_is_held_out(tmp_path, naming):
    tiles = tiled(tmp_path, naming, 0, 5)
    boxes = {scene.name: box for scene, box in tiles}
    train, val, note = split([scene for scene, _ in tiles])
    trained, held_out = (shapely.union_all([boxes[s.name] for s in side]) for side in (train, val))
    assert (len(train), len(val), held_out.geom_type) == (15, 5, "Polygon")
    assert trained.distance(held_out) == 32
    assert "skips 5 overlapping images" in note


def test_a_survey_of_overlapping_tiles_keeps_a_buffer_and_every_class(tmp_path):
    scenes = [
        georeferenced(tmp_path / f"{x}{y}.tif", 5e5 + 48 * x, 4e6 + 48 * y)
        for x, y in np.ndindex(8, 8)
    ]
    for number in (26, 29, 34, 37):
        scenes[number] = labelled(scenes[number].image, lattice(64), 1)
    train, val, _ = split(scenes)
    assert map_area(train).distance(map_area(val)) > 0
    assert count(train).keys() == count(val).keys() == {0, 1}


def test_tiles_that_only_touch_are_held_out_one_by_one(tmp_path):
    grid = np.ndindex(5, 4)
    scenes = [georeferenced(tmp_path / f"{x}{y}.tif", 7e5 + 64 * x, 7e6 + 64 * y) for x, y in grid]
    train, val, _ = split(scenes)
    assert (len(train), len(val)) == (16, 4)


def test_two_dates_stay_on_one_side_in_any_crs(tmp_path):
    scenes, to_web = [], pyproj.Transformer.from_crs(UTM, "EPSG:3857", always_xy=True).transform
    for n in range(10):
        x, y = 5e5 + 1000 * n, 4e6
        scenes.append(georeferenced(tmp_path / f"may{n}.tif", x, y))
        scenes.append(georeferenced(tmp_path / f"june{n}.tif", *to_web(x + 9, y), crs="EPSG:3857"))
    train, val, _ = split(scenes)
    assert (len(train), len(val)) == (16, 4)
    assert map_area(train).disjoint(map_area(val))


def test_images_on_both_sides_of_the_180th_meridian_overlap(tmp_path):
    x, y = pyproj.Transformer.from_crs(4326, 32660, always_xy=True).transform(180, 10)
    across = georeferenced(tmp_path / "a.tif", x - 32, y, crs="EPSG:32660")
    east = georeferenced(tmp_path / "b.tif", -180, 10, crs="EPSG:4326", gsd=1e-5)
    far = georeferenced(tmp_path / "c.tif", 5, 10, crs="EPSG:4326", gsd=1e-5)
    assert names(hold_out([across], [east, far]).val) == ["c"]


def test_two_dates_of_the_only_site_give_up_the_same_blocks(tmp_path):
    scenes = [
        georeferenced(tmp_path / "may.tif", 5e5, 4e6, 400, centres=lattice(400)),
        georeferenced(tmp_path / "june.tif", 5e5 + 30, 4e6, 800, gsd=0.5, centres=lattice(800, 40)),
    ]
    train, val, _ = split(scenes)
    assert map_area(train).distance(map_area(val)) >= 2.9
    assert {scene.image.stem for scene in val} == {"may", "june"}
    assert count(val).total() == pytest.approx(160, abs=25)


@pytest.mark.parametrize("sides", [(300, 300), (400, 200), (300, 300, 300)])
def test_of_few_images_blocks_with_a_fifth_of_the_objects_are_held_out(tmp_path, sides):
    scenes = [plain(tmp_path / f"{n}.png", n, s, centres=lattice(s)) for n, s in enumerate(sides)]
    train, val, _ = split(scenes)
    assert count(val).total() / count(scenes).total() == pytest.approx(0.2, abs=0.02)
    assert {scene.image for scene in train} == {scene.image for scene in scenes}
    pairs = [(a, b) for a, b in product(train, val) if a.image == b.image]
    assert min(a.area.distance(b.area) for a, b in pairs) >= 6


@pytest.mark.parametrize("seed", range(2))
def test_every_class_with_plenty_of_objects_is_held_out(tmp_path, seed):
    scenes = [plain(tmp_path / f"{seed}x{n}.png", n) for n in range(20)]
    for n in range(2):
        scenes.append(plain(tmp_path / f"b{seed}x{n}.png", 30 + n, centres=lattice(40), labels=1))
    scenes += [labelled(scene.image, lattice(64)) for scene in scenes[:20]]
    scenes.append(plain(tmp_path / f"c{seed}.png", 40, 100, centres=lattice(100), labels=2))
    train, val, _ = split(scenes)
    assert count(train).keys() == count(val).keys() == {0, 1, 2}


@pytest.mark.parametrize(
    ("images", "cut", "held_out"),
    [
        (5, None, "1 of the 5 images"),
        (1, "strips", "part of the image"),
        (2, "strips", "parts of 2 of the 2 images"),
        (1, "blocks", "80 of the 400 objects, in blocks of the image,"),
    ],
)
def test_the_note_says_what_is_held_out(tmp_path, images, cut, held_out):
    scenes = [plain(tmp_path / f"{n}.png", n, 400, centres=lattice(400)) for n in range(images)]
    assert hold_out(scenes, cut=cut).notes == (f"Training holds out {held_out} for validation.",)


def test_a_tiny_image_is_trained_on_and_nothing_is_held_out(tmp_path):
    train, val, note = split([scene := plain(tmp_path / "a.png", 0)])
    assert (train, val, note) == ([scene], [], NO_SCORE)


def test_a_copy_in_a_given_val_is_not_scored(tmp_path):
    train = [plain(tmp_path / f"train/{n}.png", n) for n in range(4)]
    val = [plain(tmp_path / f"val/v{n}.png", n) for n in (3, 4, 5)]
    new_train, new_val, note = split(train, val)
    assert (names(new_train), names(new_val)) == (names(train), ["v4", "v5"])
    assert "v3.png" in note


def test_a_val_that_is_part_of_train_is_split_again(tmp_path):
    scenes = [plain(tmp_path / f"{n}.png", n) for n in range(10)]
    train, val, note = split(scenes, scenes[:6])
    assert (len(train), len(val), len({*names(train), *names(val)})) == (8, 2, 10)
    assert "split again" in note


def test_a_given_val_loses_only_the_area_that_train_has(tmp_path):
    west = georeferenced(tmp_path / "west.tif", 5e5, 4e6, 400, centres=lattice(400))
    east = georeferenced(tmp_path / "east.tif", 5e5 + 300, 4e6, 400, centres=lattice(400))
    train, val, _ = split([west], [east])
    assert map_area(train).distance(map_area(val)) == pytest.approx(6, abs=1)
    assert count(val).total() == 15 * 20


def test_the_split_is_the_same_from_any_folder_and_in_any_order(tmp_path):
    here, there = ([plain(tmp_path / f / f"{n}.png", n) for n in range(15)] for f in "ab")
    assert set(names(split(here)[1])) == set(names(split(there[::-1])[1]))


def test_one_unlabelled_site_is_cut_into_rectangles(tmp_path):
    images = [georeferenced(tmp_path / f"{n}.tif", 5e5 + 40 * n, 4e6, 400).image for n in range(2)]
    sides = hold_out([Scene.of_image(image) for image in images], cut="strips")
    assert [scene.window for scene in sides.val] == [(320, 0, 80, 400)]
    assert [scene.window for scene in sides.train] == [(0, 0, 320, 400), (0, 0, 280, 400)]


def unseen(learned, scenes):
    return list(chain(*learned.unseen_parts(scenes, scenes, Origins(scenes), cut=True)))


def test_a_record_gives_back_the_blocks_and_whatever_is_new(tmp_path):
    scenes = [georeferenced(tmp_path / "a.tif", 5e5, 4e6, 400, centres=lattice(400))]
    sides = hold_out(scenes, cut="blocks")
    learned = Learned(Learned.of(sides.train, sides.val, sides.divided).entries)
    new = georeferenced(tmp_path / "new.tif", 6e5, 4e6)
    assert [s.checksum() for s in unseen(learned, [*scenes, new])] == [
        scene.checksum() for scene in (*sides.val, new)
    ]
    later = georeferenced(tmp_path / "later.tif", 5e5, 4e6, 400, centres=lattice(400))
    assert map_area(unseen(learned, [*scenes, later])).disjoint(map_area(sides.train))


def test_a_record_does_not_tell_where_the_images_lie(tmp_path):
    scene = georeferenced(tmp_path / "nests.tif", 5e5, 4e6)
    words = " ".join(Learned.of([scene]).entries).split()
    assert all(word == "pixels" or len(word) == 16 for word in words)


@pytest.mark.parametrize("side", [400, 1100])
def test_a_raster_is_still_known_once_it_has_overviews(tmp_path, side):
    scenes = [georeferenced(tmp_path / "a.tif", 5e5, 4e6, side, centres=lattice(400))]
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.write(np.asarray(texture(0, side).convert("L")), 1)
    sides = hold_out(scenes, cut="blocks")
    learned = Learned.of(sides.train, sides.val, sides.divided)
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.build_overviews([2])
    assert [scene.area for scene in unseen(learned, scenes)] == [s.area for s in sides.val]


def test_fine_tuning_keeps_the_earlier_hold_out_and_learns_most_new_images(tmp_path):
    scenes = [plain(tmp_path / f"{n}.png", n) for n in range(20)]
    first = hold_out(scenes[:10])
    second = hold_out(scenes, learned=Learned.of(first.train, first.val))
    assert names(second.val[:2]) == names(first.val)
    assert (len(second.train), len(second.val)) == (16, 4)


def test_a_changed_tile_under_nested_vrts_is_no_longer_what_was_learned(tmp_path):
    page = (
        '<VRTDataset rasterXSize="64" rasterYSize="64"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">{}</SourceFilename></SimpleSource>'
        "</VRTRasterBand></VRTDataset>"
    )
    plain(tmp_path / "tile.png", 0)
    for name, source in (("inner.vrt", "tile.png"), ("outer.vrt", "inner.vrt")):
        (tmp_path / name).write_text(page.format(source))
    scene = labelled(tmp_path / "outer.vrt")
    learned, stored = Learned.of([scene]), Learned([fingerprint(scene.image)])
    assert unseen(learned, [scene]) == unseen(stored, [scene]) == []
    plain(tmp_path / "tile.png", 1)
    assert names(unseen(learned, [scene])) == ["outer"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_any_scatter_of_images_is_split_apart_and_remembered(tmp_path, seed):
    random, scenes = np.random.default_rng(seed), []
    for n in range(random.choice([1, 2, 3, 6, 30])):
        side, objects = int(random.choice([40, 100, 300])), random.integers(1, 60)
        x, y = random.uniform(0, 50 + seed % 4 * 400, 2)
        drawn = {
            "centres": random.uniform(4, side - 4, (objects, 2)).tolist(),
            "labels": random.choice(3, objects, p=[0.8, 0.17, 0.03]).tolist(),
        }
        gsd = random.choice([0.5, 1])
        scenes.append(
            georeferenced(tmp_path / f"{n}.tif", 5e5 + x, 4e6 + y, side, gsd=gsd, **drawn)
        )
    given = len(scenes) // 3 * (seed % 3 == 0)
    sides = hold_out(scenes[given:], scenes[:given], cut="blocks")
    assert count(sides.train)
    assert map_area(sides.train).intersection(map_area(sides.val)).buffer(-0.75).is_empty
    again = unseen(Learned.of(sides.train, sides.val, sides.divided), scenes)
    assert sorted(s.checksum() for s in again) == sorted(s.checksum() for s in sides.val)
    assert sides.val or len(scenes) < 3
