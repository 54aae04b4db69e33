"""Opening image files through GDAL, and nothing that they might point to elsewhere."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError
from rs_imagery.files.xml_tree import Node, read_xml
from rs_imagery.raster.decoding.jpeg_damage import damage_in, decoder_warnings, unreported_damage
from rs_imagery.raster.decoding.orientation import shown_size, tagged_orientation

MAX_SIDE = 250_000
MAX_BANDS = 1024
_MAX_NESTING = 4

# Named, so that a file cannot pose as an image and have GDAL fetch other files or addresses.
_DRIVERS = ["PNG", "JPEG", "BMP", "GTiff", "JP2OpenJPEG", "WEBP"]
_BEYOND_MOSAICS = ("subclass", "openoptions", "arraysource")
_OPENING = threading.Lock()


def _reader(path: Path | str, drivers: list[str], **options: Any) -> Any:
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    # The warnings' filters are the whole process's, so threads must take turns to change them.
    with _OPENING, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.DatasetReader(path, driver=drivers, **options)


@contextmanager
def open_image(path: Path, checked: bool = False) -> Iterator[Any]:
    """With the files beside it, such as a world file or a mask.

    `checked` says that it was opened before, so what it points to needs no second look.
    """
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    mosaic = path.suffix.lower() == ".vrt"
    if not checked:
        _check_name(path)
        _check_companions(path)
        if mosaic:
            _check_sources(path, set())
    gdal = {
        "GDAL_CACHEMAX": 2**28,
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
        # Its quick path for whole PNGs takes a truncated file for a complete one.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
        # Its threads lose their errors, so that a damaged or deleted tile would be read as black.
        "VRT_NUM_THREADS": 1,
    }
    try:
        with (
            rasterio.Env(**gdal),
            decoder_warnings() as heard,
            _reader(path.absolute(), ["VRT"] if mosaic else _DRIVERS) as file,
        ):
            if max(file.shape) > MAX_SIDE:
                raise DataError(f"{path} is over {MAX_SIDE:,} pixels a side. Cut it into parts.")
            if not 0 < file.count <= MAX_BANDS:
                raise DataError(f"{path} has {file.count} bands. Give it 1 to {MAX_BANDS:,}.")
            if file.dtypes[0].startswith("complex"):
                raise DataError(f"{path} holds complex pixels. Convert it to their amplitude.")
            yield file
    except (RasterioError, CPLE_BaseError, UnicodeDecodeError) as error:
        raise unreadable(path, error.__cause__ or error) from None
    if damage := damage_in(heard):
        raise unreadable(path, damage)


def unreadable(name: object, cause: object) -> DataError:
    """Return the error for an image that cannot be decoded."""
    cause = str(cause).rstrip(".")
    return DataError(f"{name} is not a readable image ({cause}). Replace or remove it.")


def check_jpeg(file: Any, path: Path) -> None:
    """Refuse an open file if it is a JPEG with damage that reading it does not bring out."""
    if file.driver == "JPEG" and (damage := unreported_damage(path.read_bytes(), _warnings_about)):
        raise unreadable(path, damage)


def jpeg_damage(content: bytes) -> str | None:
    """Return the damage in a JPEG file that something else has decoded."""
    return unreported_damage(content, _warnings_about, heard=False)


def _warnings_about(jpeg: bytes) -> list[str] | None:
    """Return libjpeg's warnings, or None if it cannot decode the stream at all."""
    from rasterio import Env, MemoryFile
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    with (
        suppress(RasterioError, CPLE_BaseError),
        Env(),
        MemoryFile(jpeg) as memory,
        decoder_warnings() as heard,
    ):
        with _reader(memory.name, ["JPEG"]) as file:
            smallest = len(file.overviews(1)) - 1
        # The last row of the smallest overview takes all the data, and the least arithmetic.
        options = {"overview_level": smallest} if smallest >= 0 else {}
        with _reader(memory.name, ["JPEG"], **options) as file:
            file.read(1, window=((file.height - 1, file.height), (0, file.width)))
        return heard
    return None


def exif_turn(file: Any) -> int | None:
    """Return the EXIF orientation by which labelling tools turn an open file, if they do.

    A georeferenced image is never turned, since its georeferencing is for the pixels as stored.
    """
    if not file.transform.is_identity or file.gcps[0]:
        return None
    return tagged_orientation(file)


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as shown, from the header alone."""
    with open_image(path) as file:
        return shown_size(file, exif_turn(file))


def read_through(file: Any) -> None:
    for _, block in file.block_windows():
        file.read(window=block)


def without_tiles(images: Sequence[Path]) -> list[Path]:
    """Less those that a VRT among them joins, whose ground would otherwise count twice."""
    tiles = set[Path]()
    for mosaic in (path for path in images if path.suffix.lower() == ".vrt"):
        with suppress(DataError):  # It is reported when it is opened.
            nodes = (node for node in read_xml(mosaic).walk() if node.tag == "sourcefilename")
            tiles |= {tile_path(mosaic, node).resolve() for node in nodes} - {mosaic.resolve()}
    return [path for path in images if not tiles or path.resolve() not in tiles]


def tile_bounds(mosaic: Path) -> NDArray[np.float64]:
    """Return the left, top, right and bottom (N, 4) of each tile in the pixels of a checked VRT."""
    bounds, seen = [np.zeros((0, 4))], set[tuple[Any, ...]]()
    for node in read_xml(mosaic).walk():
        parts = node.by_tag()
        if "sourcefilename" not in parts or node.tag == "overview":
            continue
        source = tile_path(mosaic, parts["sourcefilename"])
        taken, placed = (_rectangle(parts.get(name)) for name in ("srcrect", "dstrect"))
        if (source, taken, placed) in seen:  # Each band lists the same tiles.
            continue
        seen.add((source, taken, placed))
        if source.suffix.lower() == ".vrt":
            inner = tile_bounds(source)
        else:
            ends = np.add(taken[:2], taken[2:]) if taken else image_size(source)
            inner = np.array([[0, 0, *ends]])
        if taken and placed:
            shares = ((inner - taken[:2] * 2) / (taken[2:] * 2)).clip(0, 1)
            inner = shares * (placed[2:] * 2) + placed[:2] * 2
        bounds.append(inner)
    return np.vstack(bounds)


def _rectangle(node: Node | None) -> tuple[float, ...] | None:
    given = node.attributes if node else {}
    with suppress(KeyError, ValueError):
        return tuple(float(given[name]) for name in ("xoff", "yoff", "xsize", "ysize"))
    return None


def tile_path(mosaic: Path, node: Node) -> Path:
    beside = node.attributes.get("relativetovrt", "0") != "0"
    return mosaic.parent / node.text if beside else Path(node.text)


def _check_name(path: Path) -> None:
    """GDAL is given names as UTF-8."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path.absolute()).decode(errors="backslashreplace")
        raise DataError(f"{shown}: this path is not UTF-8 text. Rename it.") from None


def _check_companions(image: Path) -> None:
    """GDAL opens an image's mask and overviews with any of its drivers, so they must be images."""
    for suffix in (".msk", ".ovr", ".MSK", ".OVR"):
        # `Path.exists` raises if the suffix makes the name too long.
        if os.path.exists(companion := Path(f"{image}{suffix}")):  # noqa: PTH110
            with open_image(companion):
                pass


def _check_sources(mosaic: Path, seen: set[Path], depth: int = 0) -> None:
    """A VRT may join image files on this machine. Its other powers reach addresses and run code."""
    remedy = "Write it out as a GeoTIFF with gdal_translate."
    if depth > _MAX_NESTING:
        raise DataError(f"{mosaic} lies more than {_MAX_NESTING} VRTs deep. {remedy}")
    for node in read_xml(mosaic).walk():
        if node.tag in _BEYOND_MOSAICS or {"sourcefilename", *_BEYOND_MOSAICS} & {*node.attributes}:
            raise DataError(f"{mosaic}, line {node.line}: this is no plain mosaic. {remedy}")
        # GDAL would quote half a letter in its error, which rasterio prints with a traceback.
        if odd := next((name for name in (node.tag, *node.attributes) if not name.isascii()), None):
            raise DataError(f"{mosaic}, line {node.line}: a VRT has no {odd!r}. Correct the name.")
        if node.tag == "sourcefilename":
            source = tile_path(mosaic, node)
            if ":" in node.text[2:] or "<" in node.text or not os.path.isfile(source):  # noqa: PTH113
                raise DataError(
                    f"{mosaic}, line {node.line}: {node.text} is no file here. Correct the path."
                )
            if source.resolve() not in seen:
                if source.suffix.lower() == ".vrt":
                    _check_sources(source, seen, depth + 1)
                _check_companions(source)
                with open_image(source, checked=True):
                    seen.add(source.resolve())
