"""Opening image files through GDAL, without letting a file make GDAL fetch or run anything."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rs_imagery.errors import DataError
from rs_imagery.files.atomic import require_utf8_name
from rs_imagery.files.xml_tree import Node, read_xml
from rs_imagery.raster.decoding.jpeg_damage import damage_in, decoder_warnings, unreported_damage
from rs_imagery.raster.decoding.orientation import exif_orientation, shown_size

TILE_TAG = "mosaictile"
"""The element by which a VRT of ours lists a tile that we, and not GDAL, lay on its grid."""
MAX_SIDE = 250_000
MAX_BANDS = 1024
BLOCK_CACHE = 2**28
"""The bytes in which GDAL keeps decoded blocks."""
_MAX_NESTING = 4

# Only these are tried, so that a file cannot pose as an image and have GDAL fetch something else.
_DRIVERS = ["PNG", "JPEG", "BMP", "GTiff", "JP2OpenJPEG", "WEBP"]
_REFUSED_IN_VRT = ("subclass", "openoptions", "arraysource")
_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": BLOCK_CACHE,
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    # GDAL's quick path for whole PNGs takes a truncated file for a complete one.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    # Its threads lose their errors, so that a damaged or deleted tile would be read as black.
    "VRT_NUM_THREADS": 1,
}
_OPENING = threading.Lock()


def _reader(path: Path | str, drivers: list[str], **options: Any) -> Any:
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    # Warning filters belong to the whole process, so threads must take turns to change them.
    with _OPENING, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.DatasetReader(path, driver=drivers, **options)


@contextmanager
def open_image(path: Path, checked: bool = False) -> Iterator[Any]:
    """Yield an image file as an open rasterio dataset, with its side files such as a world file.

    A failure to decode it inside the block becomes a `DataError`. `checked` says that the file was
    opened before, so the files that it refers to are not checked again.
    """
    if not checked:
        require_utf8_name(path)
        _check_companions(path)
        if is_vrt(path):
            _check_sources(path, set())
    with decoding(path), open_checked(path) as file:
        yield file


def open_checked(path: Path, overview: int | None = None) -> Any:
    """Return the dataset of a file that is known to be safe. Use it inside `decoding`."""
    options = {} if overview is None else {"overview_level": overview}
    file = _reader(path.absolute(), ["VRT"] if is_vrt(path) else _DRIVERS, **options)
    _check_header(file, path)
    return file


def is_vrt(path: Path) -> bool:
    """Return whether a file is named as one of GDAL's virtual rasters, which list other files."""
    return path.suffix.lower() == ".vrt"


@runtime_checkable
class RasterioDataset(Protocol):
    """A rasterio dataset, `WarpedVRT` or `MemoryFile`, told without importing rasterio."""

    @property
    def name(self) -> str:
        """The dataset's path or address."""

    def close(self) -> None:
        """Close the dataset."""


class SharedDataset:
    """A dataset that the user has opened and will close. One thread at a time may read it."""

    def __init__(self, dataset: Any) -> None:
        from rasterio.io import DatasetReaderBase, MemoryFile

        self.name, self._lock = str(dataset.name), threading.Lock()
        if isinstance(dataset, MemoryFile):
            with decoding(self.name):
                # It is kept, because its content goes when it does.
                self._memory, dataset = dataset, _reader(dataset.name, _DRIVERS)
        if not isinstance(dataset, DatasetReaderBase):
            raise not_an_image(dataset)
        self._dataset = dataset

    @contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Yield the dataset. A failure to decode it inside the block becomes a `DataError`."""
        with self._lock, decoding(self.name):
            if self._dataset.closed or self._dataset.mode == "w":
                raise DataError(
                    f"{self.name} is not open for reading. Keep the dataset open while it is "
                    "used, or give its path."
                )
            _check_header(self._dataset, self.name)
            yield self._dataset


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Set GDAL's options, and raise `DataError` if it fails or warns of damage in the block."""
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    try:
        with rasterio.Env(**_GDAL_OPTIONS), decoder_warnings() as warned:
            yield
    except (RasterioError, CPLE_BaseError, UnicodeDecodeError) as error:
        raise unreadable(name, error.__cause__ or error) from None
    if damage := damage_in(warned):
        raise unreadable(name, damage)


def _check_header(file: Any, name: object) -> None:
    if max(file.shape) > MAX_SIDE:
        raise DataError(f"{name} has a side of over {MAX_SIDE:,} pixels. Cut it into parts.")
    if not 0 < file.count <= MAX_BANDS:
        raise DataError(f"{name} has {file.count:,} bands. Save it with 1 to {MAX_BANDS:,} bands.")
    if file.dtypes[0].startswith("complex"):
        raise DataError(f"{name} holds complex numbers. Convert them to their amplitude.")


def unreadable(name: object, cause: object) -> DataError:
    """Return the error for an image that cannot be decoded."""
    cause = str(cause).rstrip(".")
    return DataError(f"{name} is not a readable image ({cause}). Replace or remove it.")


def not_an_image(given: object) -> DataError:
    """Return the error for an object that is no kind of image."""
    return DataError(
        f"An object of type {type(given).__name__} is not an image. Give a path, a Pillow image, "
        "a numpy array, a torch tensor or an open rasterio dataset."
    )


def check_jpeg(file: Any, path: Path) -> None:
    """Raise `DataError` if an open file is a JPEG with damage that decoding does not report."""
    if file.driver == "JPEG" and (damage := unreported_damage(path.read_bytes(), _warnings_about)):
        raise unreadable(path, damage)


def jpeg_damage(content: bytes) -> str | None:
    """Return the damage, in words, in a JPEG file that another library has decoded, or None."""
    return unreported_damage(content, _warnings_about, first_is_judged=False)


def _warnings_about(jpeg: bytes) -> list[str] | None:
    """Return libjpeg's warnings, or None if it cannot decode the stream at all."""
    from rasterio import Env, MemoryFile
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    with (
        suppress(RasterioError, CPLE_BaseError),
        Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"),
        MemoryFile(jpeg) as memory,
        decoder_warnings() as warned,
    ):
        with _reader(memory.name, ["JPEG"]) as file:
            skim_jpeg(file)
        return warned
    return None


def image_size(path: Path) -> tuple[int, int]:
    """Return an image's width and height as it is shown. Only its header is read."""
    with suppress(OSError):  # Opening it says what is wrong.
        return _image_size(path, *file_state(path))
    return _image_size.__wrapped__(path)


@lru_cache(maxsize=2**16)
def _image_size(path: Path, *_state: object) -> tuple[int, int]:
    with open_image(path) as file:
        return shown_size(file, exif_orientation(file))


def can_skim(file: Any, path: Path) -> bool:
    """Return whether an open file is a JPEG whose overviews are all made from its own data."""
    # GDAL takes a side file or an EXIF thumbnail for an overview too.
    return file.driver == "JPEG" and len(file.files) == 1 and b"Exif\0" not in path.read_bytes()


def skim_jpeg(file: Any) -> None:
    """Decode all the data of an open JPEG at its smallest size, which finds damage fastest."""
    by = max(file.overviews(1), default=1)
    last_row = (file.height - by, file.height), (0, file.width)
    file.read(1, window=last_row, out_shape=(1, max(file.width // by, 1)))


def read_through(file: Any) -> None:
    """Read every block of an open file, so that any damage raises its error now."""
    for _, block in file.block_windows():
        file.read(window=block)


def without_tiles(images: Sequence[Path]) -> list[Path]:
    """Return the images without the tiles of any VRT among them, which would count twice."""
    tiles = set[Path]()
    for mosaic in (path for path in images if path.suffix.lower() == ".vrt"):
        with suppress(DataError):  # It is reported when it is opened.
            tiles |= {tile.resolve() for tile in tile_paths(mosaic)} - {mosaic.resolve()}
    return [path for path in images if not tiles or path.resolve() not in tiles]


def tile_paths(mosaic: Path) -> list[Path]:
    """Return the files that a VRT names, each once."""
    return list(_tile_paths(*file_state(mosaic), mosaic))


def file_state(path: Path) -> tuple[Path, int, int, int]:
    """Return what changes when a file does. On Windows, ctime is only the time of creation."""
    status = path.stat()
    return path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns


@lru_cache(maxsize=8)
def _tile_paths(*state_and_path: Any) -> tuple[Path, ...]:
    *_, mosaic = state_and_path
    nodes = (node for node in read_xml(mosaic).walk() if node.tag in ("sourcefilename", TILE_TAG))
    return tuple(dict.fromkeys(_tile_path(mosaic, node) for node in nodes))


def tile_bounds(mosaic: Path) -> NDArray[np.float64]:
    """Return the left, top, right and bottom (N, 4) of each tile in the pixels of a checked VRT."""
    bounds, seen = [np.zeros((0, 4))], set[tuple[Any, ...]]()
    for node in read_xml(mosaic).walk():
        parts = node.by_tag()
        if "sourcefilename" not in parts or node.tag == "overview":
            continue
        source = _tile_path(mosaic, parts["sourcefilename"])
        source_box, target_box = (_rectangle(parts.get(name)) for name in ("srcrect", "dstrect"))
        if (source, source_box, target_box) in seen:  # Each band lists the same tiles.
            continue
        seen.add((source, source_box, target_box))
        if source.suffix.lower() == ".vrt":
            inner = tile_bounds(source)
        else:
            ends = np.add(source_box[:2], source_box[2:]) if source_box else image_size(source)
            inner = np.array([[0, 0, *ends]])
        if source_box and target_box:
            shares = ((inner - source_box[:2] * 2) / (source_box[2:] * 2)).clip(0, 1)
            inner = shares * (target_box[2:] * 2) + target_box[:2] * 2
        bounds.append(inner)
    return np.vstack(bounds)


def _rectangle(node: Node | None) -> tuple[float, ...] | None:
    """Return the x, y, width and height of a VRT's `SrcRect` or `DstRect`, if it has them."""
    given = node.attributes if node else {}
    with suppress(KeyError, ValueError):
        return tuple(float(given[name]) for name in ("xoff", "yoff", "xsize", "ysize"))
    return None


def _tile_path(mosaic: Path, node: Node) -> Path:
    beside = node.attributes.get("relativetovrt", "0") != "0"
    return mosaic.parent / node.text if beside else Path(node.text)


def _check_companions(image: Path) -> None:
    """Refuse a mask or overview file that is not an image. GDAL would open it with any driver."""
    for suffix in (".msk", ".ovr", ".MSK", ".OVR"):
        # `Path.exists` raises if the suffix makes the name too long.
        if os.path.exists(companion := Path(f"{image}{suffix}")):  # noqa: PTH110
            with open_image(companion):
                pass


def _check_sources(mosaic: Path, seen: set[Path], depth: int = 0) -> None:
    """Refuse a VRT that does more than join local images, since one can fetch URLs and run code."""
    remedy = "Write it out as a GeoTIFF with gdal_translate."
    if depth > _MAX_NESTING:
        raise DataError(f"{mosaic} is nested more than {_MAX_NESTING} VRTs deep. {remedy}")
    named = set[Path]()
    for node in read_xml(mosaic).walk():
        if node.tag in _REFUSED_IN_VRT or {"sourcefilename", *_REFUSED_IN_VRT} & {*node.attributes}:
            raise node.error(f"this VRT does more than join image files. {remedy}")
        # GDAL's error would cut a multi-byte letter in two, and rasterio would print a traceback.
        if odd := next((name for name in (node.tag, *node.attributes) if not name.isascii()), None):
            raise node.error(f"{odd!r} is not a name that a VRT can hold. Correct it.")
        if node.tag in ("sourcefilename", TILE_TAG):
            if (source := _tile_path(mosaic, node)) in named:  # Each band lists the same tiles.
                continue
            named.add(source)
            is_special = node.tag != TILE_TAG and (":" in node.text[2:] or "<" in node.text)
            if is_special or not os.path.isfile(source):  # noqa: PTH113
                raise node.error(f"{node.text} is not a local file. Correct the path.")
            if source.resolve() not in seen:
                if source.suffix.lower() == ".vrt":
                    _check_sources(source, seen, depth + 1)
                _check_companions(source)
                _check_tile(*file_state(source))
                seen.add(source.resolve())


@lru_cache(maxsize=2**16)
def _check_tile(path: Path, *_state: int) -> None:
    """Refuse a tile that is no image. One that has not changed is opened only once."""
    with open_image(path, checked=True):
        pass
