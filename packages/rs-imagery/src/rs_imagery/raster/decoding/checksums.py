"""Knowing a file again by its content. Model files hold these, so they must never change."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rs_imagery.errors import DataError
from rs_imagery.files.finding import below_shared_folder
from rs_imagery.files.xml_tree import read_xml
from rs_imagery.raster.decoding.opening import open_image, tile_path
from rs_imagery.windows import Window

_BLOCK, _BLOCKS = 2**18, 64
_WHOLE_UP_TO, _PATCHES, _PATCH_REACH = 1024**2, 5, 64  # pixels; along each side; pixels


def fingerprint(path: Path) -> str:
    """16 hexadecimal digits. Past 16 MiB, evenly spaced blocks stand for the file."""
    status = path.stat()
    # On Windows, ctime is the time of creation.
    return _digest(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns)


def fingerprints(paths: Sequence[Path]) -> dict[str, str]:
    """By each one's path below the folder that they share, so that the folder may move."""
    return {name.as_posix(): fingerprint(path) for path, name in below_shared_folder(paths).items()}


def content_checksum(path: Path) -> str:
    """Return its fingerprint, or for a VRT a checksum of that and of all the tiles under it."""
    if not (tiles := tile_fingerprints(path)):
        return fingerprint(path)
    return hashlib.sha256(" ".join([fingerprint(path), *tiles.values()]).encode()).hexdigest()[:16]


def tile_fingerprints(path: Path) -> dict[Path, str]:
    """Return the fingerprint of each file under a VRT, at any depth. Other images have none."""
    tiles, waiting = {}, [path]
    for mosaic in (file for file in waiting if file.suffix.lower() == ".vrt"):
        nodes = (node for node in read_xml(mosaic).walk() if node.tag == "sourcefilename")
        for tile in dict.fromkeys(tile_path(mosaic, node) for node in nodes):
            # A missing tile is reported when the VRT is opened.
            if tile.is_file() and (tile := tile.resolve()) not in tiles:
                tiles[tile] = fingerprint(tile)
                waiting.append(tile)
    return tiles


@lru_cache(maxsize=2**16)
def _digest(path: Path, size: int, *_changed_at: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in (*range(0, size, max(size // _BLOCKS, _BLOCK)), max(size - _BLOCK, 0)):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]


def pixel_checksum(path: Path) -> str | None:
    """Return a checksum of some of a TIFF's or JPEG 2000's pixels, or None if they say nothing.

    GIS tools change such files in place, as by adding overviews, and leave the pixels as they are.
    """
    if path.suffix.lower() not in (".tif", ".tiff", ".jp2"):
        return None
    status = path.stat()
    return _pixel_digest(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns)


@lru_cache(maxsize=2**16)
def _pixel_digest(path: Path, *_state: int) -> str | None:
    with suppress(DataError), open_image(path) as file:  # Damage is reported when it is used.
        whole, digest, varied = Window(0, 0, file.width, file.height), hashlib.sha256(), False
        patches = [whole]
        if file.width * file.height > _WHOLE_UP_TO:
            steps = [(2 * n + 1) / (2 * _PATCHES) for n in range(_PATCHES)]
            middles = (
                Window(int(x * file.width), int(y * file.height), 0, 0)
                for y in steps
                for x in steps
            )
            patches = [middle.grown(_PATCH_REACH, whole) for middle in middles]
        digest.update(str(whole).encode())
        for patch in patches:
            values = file.read(1, window=patch.slices)
            digest.update(values.tobytes())
            varied = varied or bool(values.min() < values.max())
        return digest.hexdigest()[:16] if varied else None
    return None
