"""Checksums that recognise an image by its content. Models store them, so they never change."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rs_imagery.errors import DataError
from rs_imagery.files.finding import below_shared_folder
from rs_imagery.raster.decoding.opening import file_state, open_image, tile_paths
from rs_imagery.windows import Window

_BLOCK, _BLOCKS = 2**18, 64
_WHOLE_UP_TO = 1024**2  # An image with more pixels is sampled,
_PATCHES, _PATCH_REACH = 5, 64  # by this many patches a side, each reaching this many pixels.


def fingerprint(path: Path) -> str:
    """Return a file's checksum as 16 hexadecimal digits. Past 16 MiB, it samples even blocks."""
    return _digest(*file_state(path))


def fingerprints(paths: Sequence[Path]) -> dict[str, str]:
    """Return each file's checksum by its path below their shared folder, which may thus move."""
    return {name.as_posix(): fingerprint(path) for path, name in below_shared_folder(paths).items()}


def content_checksum(path: Path) -> str:
    """Return a file's checksum, which for a VRT also covers all the tiles under it."""
    if not (tiles := tile_fingerprints(path)):
        return fingerprint(path)
    return hashlib.sha256(" ".join([fingerprint(path), *tiles.values()]).encode()).hexdigest()[:16]


def tile_fingerprints(path: Path) -> dict[Path, str]:
    """Return the checksum of each file under a VRT, at any depth. Other images have none."""
    tiles, waiting = {}, [path]
    for mosaic in (file for file in waiting if file.suffix.lower() == ".vrt"):
        for tile in tile_paths(mosaic):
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
    """Return a checksum of a sample of a TIFF's or JPEG 2000's pixels, or None if they are blank.

    GIS tools change such files in place, as by adding overviews, and leave the pixels as they are.
    """
    if path.suffix.lower() not in (".tif", ".tiff", ".jp2"):
        return None
    return _pixel_digest(*file_state(path))


@lru_cache(maxsize=2**16)
def _pixel_digest(path: Path, *_state: int) -> str | None:
    with suppress(DataError), open_image(path) as file:  # Damage is reported when it is used.
        whole, digest, varied = Window(0, 0, file.width, file.height), hashlib.sha256(), False
        patches = [whole]
        if file.width * file.height > _WHOLE_UP_TO:
            shares = [(2 * n + 1) / (2 * _PATCHES) for n in range(_PATCHES)]
            centres = [(int(x * file.width), int(y * file.height)) for y in shares for x in shares]
            patches = [Window(x, y, 0, 0).grown(_PATCH_REACH, whole) for x, y in centres]
        digest.update(str(whole).encode())
        for patch in patches:
            values = file.read(1, window=patch.slices)
            digest.update(values.tobytes())
            varied = varied or bool(values.min() < values.max())
        return digest.hexdigest()[:16] if varied else None
    return None
