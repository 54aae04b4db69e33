"""Knowing a file again by its content. Model files hold these, so they must never change."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from rs_imagery.decoding import tile_path
from rs_imagery.files import below_shared_folder
from rs_imagery.xml_tree import read_xml

_BLOCK, _BLOCKS = 2**18, 64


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
