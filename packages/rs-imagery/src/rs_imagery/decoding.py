"""Opening image files through GDAL, and nothing that they might point to elsewhere."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.xml_tree import Node, read_xml

MAX_SIDE = 250_000
MAX_BANDS = 1024
_MAX_NESTING = 4

# Named, so that a file cannot pose as an image and have GDAL fetch other files or addresses.
_DRIVERS = ["PNG", "JPEG", "BMP", "GTiff", "JP2OpenJPEG", "WEBP"]
_BEYOND_MOSAICS = ("subclass", "openoptions", "arraysource")
_EXIF_TURNS = {
    "2": "FLIP_LEFT_RIGHT",
    "3": "ROTATE_180",
    "4": "FLIP_TOP_BOTTOM",
    "5": "TRANSPOSE",
    "6": "ROTATE_270",
    "7": "TRANSVERSE",
    "8": "ROTATE_90",
}
_SIDEWAYS = ("TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
_OPENING = threading.Lock()


def _reader(path: Path, drivers: list[str]) -> Any:
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    # The warnings' filters are the whole process's, so threads must take turns to change them.
    with _OPENING, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.DatasetReader(path.absolute(), driver=drivers)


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
        _check_companions(path)
        if mosaic:
            _check_sources(path, set())
    gdal = {
        "GDAL_CACHEMAX": 2**28,
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
        # Its quick path for whole PNGs takes a truncated file for a complete one.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    }
    try:
        with (
            rasterio.Env(**gdal),
            _reader(path, ["VRT"] if mosaic else _DRIVERS) as file,
        ):
            if max(file.shape) > MAX_SIDE:
                raise DataError(f"{path} is over {MAX_SIDE:,} pixels a side. Cut it into parts.")
            if not 0 < file.count <= MAX_BANDS:
                raise DataError(f"{path} has {file.count} bands. Give it 1 to {MAX_BANDS:,}.")
            if file.dtypes[0].startswith("complex"):
                raise DataError(f"{path} holds complex pixels. Convert it to their amplitude.")
            yield file
    except (RasterioError, CPLE_BaseError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise DataError(
            f"{path} is not a readable image ({cause}). Replace or remove it."
        ) from None


def exif_turn(file: Any) -> str | None:
    """Pillow's name for the turn that shows a photograph as labelling tools do."""
    return _EXIF_TURNS.get(file.tags().get("EXIF_Orientation", "1"))


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as shown, from the header alone."""
    with open_image(path) as file:
        return file.shape if exif_turn(file) in _SIDEWAYS else file.shape[::-1]


def read_through(file: Any) -> None:
    for _, block in file.block_windows():
        file.read(window=block)


def without_tiles(images: Sequence[Path]) -> list[Path]:
    """Less those that a VRT among them joins, whose ground would otherwise count twice."""
    tiles = set[Path]()
    for mosaic in (path for path in images if path.suffix.lower() == ".vrt"):
        with suppress(DataError):  # It is reported when it is opened.
            nodes = (node for node in read_xml(mosaic).walk() if node.tag == "sourcefilename")
            tiles |= {_source(mosaic, node).resolve() for node in nodes} - {mosaic.resolve()}
    return [path for path in images if not tiles or path.resolve() not in tiles]


def _source(mosaic: Path, node: Node) -> Path:
    beside = node.attributes.get("relativetovrt", "0") != "0"
    return mosaic.parent / node.text if beside else Path(node.text)


def _check_companions(image: Path) -> None:
    """GDAL opens an image's mask and overviews with any of its drivers, so they must be images."""
    for suffix in (".msk", ".ovr", ".MSK", ".OVR"):
        if (companion := Path(f"{image}{suffix}")).exists():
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
        if node.tag == "sourcefilename":
            source = _source(mosaic, node)
            if ":" in node.text[2:] or "<" in node.text or not source.is_file():
                raise DataError(
                    f"{mosaic}, line {node.line}: {node.text} is no file here. Correct the path."
                )
            if source.resolve() not in seen:
                if source.suffix.lower() == ".vrt":
                    _check_sources(source, seen, depth + 1)
                _check_companions(source)
                with open_image(source, checked=True):
                    seen.add(source.resolve())
