"""A seeded mutation fuzzer for our parsers: whatever a file holds, only `DataError` may come out.

    python tests/imagery/fuzz_parsers.py PARSER SECONDS [--seed N]

Each round damages one file of a small valid dataset and reads it through the public call. A round
depends only on the seed and its number. The exit status is 1 if any round let another error out,
or had a library print one. Where a parser skips what it cannot read, that counts as refused.
"""

import argparse
import copy
import io
import json
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import count, takewhile
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import rasterio
from PIL import Image, PngImagePlugin

from rs_imagery import DataError, Problems, RasterStore, read_dataset, read_task1
from rs_imagery.raster.decoding.dota_gsd import dota_gsd
from rs_imagery.raster.decoding.georeferencing import crs_of, georeference_of
from rs_imagery.raster.decoding.opening import image_size, jpeg_damage, open_image

NUMBERS = ["0", "-1", "2", "0.5", "1e9", "1e999", "nan", "-inf", "9" * 5000, "1_0", "²", "٣", "1,5"]
WORDS = ["", " ", "a", "..", ".", "x" * 300, "null", "true", "é", "\x1b[2J", "\0", "%00"]
MARKS = [
    *"\"'[]{}<>:,;|#&*!-\n\r\t\\",
    "&#0;",
    "<!--",
    "\\ud800",
    "\\UFFFFFFFF",
    "\ufeff",
    "\u2028",
]
VALUES = [None, True, 0, -1, 0.5, 1e308, 10**400, float("nan"), "\ud800", [], {}, [[]], [None]]
VALUES += [{"a": 1}, [1, 2], [[1, 2]], [[1, 2], [1, 2]], ["a"], *WORDS]
TOKEN = re.compile(r"[\w.-]+")
ELEMENT = re.compile(r"<(\w+)[^>]*>(?=(.*?</\1>))|<\w+[^>]*/>", re.DOTALL)

CORNERS = [[10, 4], [34, 22], [28, 30], [4, 12]]
FLAT = [coordinate for corner in CORNERS for coordinate in corner]
ROW = " ".join(map(str, FLAT))


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def voc_files():
    edges = tags(xmin=4, ymin=5, xmax=30, ymax=20)
    numbered = "".join(tags(**{f"x{n}": x, f"y{n}": y}) for n, (x, y) in enumerate(CORNERS, 1))
    shapes = [
        tags(bndbox=edges + tags(angle=30)),
        tags(bndbox=edges, attributes=tags(attribute=tags(name="rotation", value=30))),
        tags(robndbox=tags(cx=20, cy=20, w=20, h=8, angle=0.5)),
        tags(rotated_bndbox=numbered),
        tags(bndbox=edges, polygon=numbered + tags(x5=6, y5=6)),
        tags(polygon="".join(tags(pt=tags(x=x, y=y)) for x, y in CORNERS)),
        tags(segm="".join(tags(point=f"{x},{y}") for x, y in CORNERS)),
    ]
    objects = "\n".join(tags(object=tags(name="ship", difficult=0) + shape) for shape in shapes)
    head = tags(filename="a.tif", size=tags(width=40, height=40))
    ship = tags(HRSC_Object=tags(mbox_cx=20, mbox_cy=20, mbox_w=20, mbox_h=8, mbox_ang=0.5))
    return {
        "Annotations/a.xml": tags(annotation=head + objects),
        "Annotations/b.xml": tags(HRSC_Image=tags(Img_SizeWidth=40, HRSC_Objects=ship)),
        "ImageSets/Main/train.txt": "a\nimages/b.tif\n",
    }


def coco_files():
    shapes = [
        {"segmentation": [FLAT]},
        {"segmentation": [], "attributes": {"occluded": False, "rotation": 30}},
        {"segmentation": {"size": [40, 40], "counts": [45, 10, 30, 10, 1505]}, "iscrowd": 1},
        {"segmentation": {"size": [40, 40], "counts": "]1:n00c^1"}, "iscrowd": 1},
    ]
    box = {"image_id": 1, "category_id": 1, "bbox": [4, 4, 30, 26]}
    page = {
        "info": {},
        "images": [{"id": 1, "file_name": "a.tif", "width": 40, "height": 40}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [box | shape for shape in shapes],
    }
    return {"train.json": page}


def cvat_files():
    box = 'xtl="4" ytl="5" xbr="30" ybr="20" rotation="30"'
    text = f"""<annotations><version>1.1</version>
    <image name="a.tif" subset="Train" width="40" height="40"><tag label="cloudy"/>
    <box label="ship" {box}><attribute name="difficult">true</attribute></box>
    <polygon label="ship" points="10,4;34,22;28,30;4,12;6,6"/><points label="tree" points="1,1"/>
    <ellipse label="tank" cx="20" cy="20" rx="9" ry="5"/>
    <mask label="ship" rle="6, 4, 1, 4" left="10" top="20" width="5" height="3"/></image>
    <track label="ship" subset="Train"><box frame="0" outside="0" {box}/></track></annotations>"""
    return {"annotations.xml": text}


def labelme_files():
    kinds = {"rotation": CORNERS, "polygon": [*CORNERS, [6, 6]], "point": CORNERS[:1]}
    kinds |= {"rectangle": CORNERS[:2], "circle": CORNERS[:2]}
    shape = {"label": "ship", "flags": {}, "difficult": False}
    shapes = [shape | {"shape_type": kind, "points": points} for kind, points in kinds.items()]
    page = {"shapes": shapes, "imagePath": "a.tif", "imageWidth": 40, "imageHeight": 40}
    return {"images/a.json": page}


def label_studio_files():
    size = {"original_width": 40, "original_height": 40}
    box = {"x": 20, "y": 10, "width": 50, "height": 20, "rotation": 30, "rectanglelabels": ["ship"]}
    shapes = [box, {"points": CORNERS, "polygonlabels": ["ship"]}, {"x": 5, "y": 5}]
    shapes.append({"x": 50, "y": 50, "radiusX": 9, "radiusY": 5, "ellipselabels": ["tank"]})
    results = [{"id": n, "from_name": "tool", "value": v} | size for n, v in enumerate(shapes)]
    annotation = {"result": results, "was_cancelled": False, "updated_at": "2024"}
    full = {"data": {"image": "/data/upload/1/0a1b2c3d-a.tif"}, "annotations": [annotation]}
    return {"export.json": [full, {"image": "b.tif", "annotation_id": 2, "tool": [box | size]}]}


def geojson_files():
    ring = [[500_000 + x, 4_000_000 - y] for x, y in (*CORNERS, CORNERS[0])]
    shapes = {"Polygon": [ring], "MultiPolygon": [[ring]]}
    features = [
        {
            "type": "Feature",
            "properties": {"class": "ship", "difficult": 0},
            "geometry": {"type": kind, "coordinates": coordinates},
        }
        for kind, coordinates in shapes.items()
    ]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    return {"labels.geojson": {"type": "FeatureCollection", "crs": crs, "features": features}}


def vrt_files():
    source = '<SourceFilename relativeToVRT="1">images/a.tif</SourceFilename>' + tags(SourceBand=1)
    source += "".join(
        f'<{end}Rect xOff="0" yOff="0" xSize="40" ySize="40"/>' for end in ("Src", "Dst")
    )
    band = f'<VRTRasterBand dataType="Byte" band="1">{tags(NoDataValue=0, SimpleSource=source)}'
    georeference = tags(SRS="EPSG:32633", GeoTransform="500000, 1, 0, 4000000, 0, -1")
    top = '<VRTDataset rasterXSize="40" rasterYSize="40">'
    return {"mosaic.vrt": f"{top}{georeference}{band}</VRTRasterBand></VRTDataset>"}


def picture(kind, **options):
    pixels = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def jpeg_files():
    kinds = {"plain": {}, "scans": {"progressive": True}, "restarts": {"restart_marker_blocks": 1}}
    return {f"{name}.jpg": picture("JPEG", quality=95, **kind) for name, kind in kinds.items()}


def orientation_files():
    exif = Image.Exif()
    exif[0x0112] = 6
    text, block = PngImagePlugin.PngInfo(), exif.tobytes()
    text.add_text("Raw profile type exif", f"\nexif\n{len(block)}\n{block.hex()}\n", zip=True)
    files = {f"turned.{kind}": picture(kind, exif=exif) for kind in ("png", "tiff", "webp")}
    files["turned-big.tif"] = picture("tiff", exif=exif, big_tiff=True)
    return files | {"turned-text.png": picture("png", pnginfo=text)}


def prj_files():
    wkt = rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
    return {"map.prj": wkt}


def read_gsd(root, random):
    if (gsd := dota_gsd(root / "images/a.tif")) is None:
        raise DataError("unknown")
    assert 0 < gsd < np.inf


def open_jpegs(root, random):
    for file in sorted(root.glob("*.jpg")):
        damage = jpeg_damage(file.read_bytes())  # It gets files here that GDAL would refuse first.
        with RasterStore() as store:
            store.open(file)
        if damage:
            raise DataError(damage)


def read_orientations(root, random):
    if {image_size(file) for file in sorted(root.glob("turned*"))} != {(16, 24)}:
        raise DataError("not turned")


def read_prj(root, random):
    (root / "map.png").write_bytes(picture("png"))
    (root / "map.pgw").write_text("1\n0\n0\n-1\n500000\n4000000\n")
    with open_image(root / "map.png") as file:
        georeference_of(file)
        crs_of(file)


def read_labels(root, random):
    gather, outlines = random.random() < 0.5, random.random() < 0.5
    dataset = read_dataset(root, images=not gather, outlines=outlines, problems=Problems(gather))
    for scenes in dataset.splits.values():
        assert all(scene.objects.boxes.isfinite().all() for scene in scenes)


def read_results(root, random):
    for results in read_task1(root).values():
        list(results)


def open_mosaic(root, random):
    with RasterStore() as store:
        store.open(root / "mosaic.vrt").overview(64)


class Parser(NamedTuple):
    files: dict[str, object]  # text, bytes, or what becomes JSON
    read: Callable[[Path, Random], None] = read_labels


YOLO_ROWS = "0 .5 .5 .2 .1\n1 .1 .1 .5 .2 .4 .6 .1 .5\n0 .1 .1 .3 .1 .5 .2 .4 .6 .1 .5\n"
YOLO_YAML = "path: .\ntrain: [images]\nval: val.txt\nnc: 2\nkpt_shape: [1, 3]\nnames:\n  0: ship\n"
PARSERS = {
    "dota": Parser({"labelTxt/a.txt": f'gsd:0.5\n{ROW} ship 0\n{ROW} "tennis court" 1\n'}),
    "coco": Parser(coco_files()),
    "yolo": Parser({"labels/a.txt": YOLO_ROWS, "classes.txt": "ship\ntank\n"}),
    "yolo-yaml": Parser(
        {"data.yaml": YOLO_YAML, "val.txt": "images/a.tif\n", "labels/a.txt": "0 .5 .5 .2 .1 0 0 2"}
    ),
    "voc": Parser(voc_files()),
    "cvat": Parser(cvat_files()),
    "labelme": Parser(labelme_files()),
    "label-studio": Parser(label_studio_files()),
    "geojson": Parser(geojson_files()),
    "task1": Parser({"Task1_ship.txt": f'a 0.9 {ROW}\n"b c" 0.5 {ROW}\n'}, read_results),
    "vrt": Parser(vrt_files(), open_mosaic),
    "gsd": Parser(
        {"labelTxt/a.txt": f"imagesource:GoogleEarth\ngsd:0.5\n{ROW} ship 0\n"}, read_gsd
    ),
    "jpeg": Parser(jpeg_files(), open_jpegs),
    "orientation": Parser(orientation_files(), read_orientations),
    "prj": Parser(prj_files(), read_prj),
}


def slots_in(value):
    """Return each list or object at any depth, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [slot for key in keys for slot in [(value, key), *slots_in(value[key])]]


def mutated_json(value, random):
    top = [copy.deepcopy(value)]
    for _ in range(random.randint(1, 3)):
        (holder, key), (source, source_key) = random.choices(slots_in(top), k=2)
        action = random.randrange(5)
        if action == 0 and holder is not top:
            del holder[key]
        elif action == 1:
            holder[key] = random.choice([[holder[key]], copy.deepcopy(source[source_key])])
        elif action == 2 and isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(random.choice(VALUES))
    return json.dumps(top[0])


def mutated_text(text, random):
    """Return the text with one word, element or stretch of it changed."""
    tokens = list(TOKEN.finditer(text))
    elements = [(m.start(), m.end(2 if m[2] else 0)) for m in ELEMENT.finditer(text)]
    lines = [line.span() for line in re.finditer(r".+\n?", text)]
    action = random.random()
    if tokens and action < 0.1:  # Renaming every use of a word keeps XML well formed.
        return text.replace(random.choice(tokens)[0], random.choice(tokens)[0])
    if tokens and action < 0.6:
        start, end = random.choice(tokens).span()
        new = random.choice([*NUMBERS, *WORDS, random.choice(tokens)[0]])
    elif (parts := elements or lines) and action < 0.85:
        (start, end), source = random.choice(parts), slice(*random.choice(parts))
        new = random.choice(["", text[start:end] * 2, text[source]])
    else:
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 5, len(text)])
        new = random.choice(MARKS) * random.choice([0, 1, 1, 2000])
    return text[:start] + new + text[end:]


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content)


def as_bytes(content):
    return content if isinstance(content, bytes) else as_text(content).encode()


def mutated_bytes(content, random):
    """Return the bytes with a few runs changed, most often near an end, where headers lie."""
    damaged = bytearray(content)
    for _ in range(random.randint(1, 3)):
        start = int(random.betavariate(0.5, 0.7) * len(damaged))
        marker = bytes([255, random.randrange(0xC0, 256)])
        runs = [b"", b"\0" * 4, b"\xff" * 8, marker, random.randbytes(1), damaged[start:][:99]]
        new = random.choice(runs)
        damaged[start : start + random.choice([len(new)] * 5 + [0, 30, len(damaged)])] = new
    return bytes(damaged)


def mutated(content, random):
    if isinstance(content, bytes):
        return mutated_bytes(content, random)
    if not isinstance(content, str) and random.random() < 0.75:
        return mutated_json(content, random).encode()
    text = as_text(content)
    for _ in range(random.randint(1, 3)):
        text = mutated_text(text, random)
    damaged = bytearray(text.encode("utf-16" if random.random() < 0.01 else "utf-8"))
    if damaged and random.random() < 0.1:
        damaged[random.randrange(len(damaged))] = random.randrange(256)
    return bytes(damaged)


def write_valid_dataset(root, parser):
    for name in ("images/a.tif", *parser.files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in parser.files.items():
        (root / name).write_bytes(as_bytes(content))
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 4_000_000)}
    for name in ("a", "b", "frame_000000"):
        with rasterio.open(
            root / f"images/{name}.tif", "w", "GTiff", 40, 40, 1, dtype="uint8", **grid
        ) as file:
            file.write(np.arange(1600).astype(np.uint8).reshape(1, 40, 40))


def read_in_silence(parser, root, random):
    """Read the files, and raise any error that a library's callback could only have printed."""
    printed = []
    try:
        with warnings.catch_warnings(action="ignore"), patch("sys.unraisablehook", printed.append):
            parser.read(root, random)
    finally:
        if printed:
            raise printed[0].exc_value


def fuzz(name, rounds, folder, seed=0):
    """Return how many rounds were read or refused, and a report on each line that failed."""
    parser, outcomes, failures = PARSERS[name], Counter(), {}
    root = folder / "around" / "dataset"  # A path that becomes ".." stays among our own files.
    write_valid_dataset(root, parser)
    parser.read(root, Random(seed))
    for number in rounds:
        random = Random(f"{name} {seed} {number}")
        file = random.choice(list(parser.files))
        (root / file).write_bytes(damaged := mutated(parser.files[file], random))
        try:
            read_in_silence(parser, root, random)
            outcomes["read"] += 1
        except DataError:
            outcomes["refused"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            origin = type(error), *traceback.extract_tb(error.__traceback__)[-1][:2]
            report = f"Round {number}, {file}: {damaged[:2000]!r}\n{traceback.format_exc()}"
            failures.setdefault(origin, report)
        (root / file).write_bytes(as_bytes(parser.files[file]))
    return outcomes, list(failures.values())


def main():
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("parser", choices=PARSERS)
    arguments.add_argument("seconds", type=float, help="of CPU time")
    arguments.add_argument("--seed", type=int, default=0)
    given = arguments.parse_args()
    end = time.process_time() + given.seconds
    rounds = takewhile(lambda _: time.process_time() < end, count())
    with tempfile.TemporaryDirectory() as folder:
        outcomes, failures = fuzz(given.parser, rounds, Path(folder), given.seed)
    print(*failures, f"{given.parser}: {dict(outcomes)}", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
