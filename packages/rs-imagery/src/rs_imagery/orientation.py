"""EXIF orientation: reading it from a file, and turning pixels and windows by it.

An orientation is a number from 1, upright, to 8. Only the format's real tag counts. A copy of it
in GDAL's metadata, as `gdal_translate` leaves, turns the image in no labelling tool.
"""

import io
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rs_imagery.windows import Window

_TAG = 0x0112
_MOST_TAGS = 4096
_PNG_TAIL = 2**17  # holds an EXIF block that follows the pixels
# Whether the stored columns are reversed, whether the rows are, and whether the two then swap.
_STEPS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


def tagged_orientation(file: Any) -> int | None:
    """Return the orientation that an open JPEG, TIFF, PNG or WebP has, or None if it is upright."""
    if file.driver == "JPEG":
        tag = file.tags().get("EXIF_Orientation", "")
        return _turning(int(tag)) if tag.isdecimal() else None
    readers = {"GTiff": _of_tiff, "PNG": _of_png, "WEBP": _of_webp}
    if file.driver not in readers:
        return None
    with Path(file.name).open("rb") as stream:
        return readers[file.driver](stream)


def orientation_in(info: Mapping[Any, Any]) -> int | None:
    """Return the orientation in a loaded Pillow image's `info`. Pillow turns a TIFF by itself."""
    return _of_exif(info.get("exif") or b"")


def turned(pixels: NDArray[Any], turn: int | None) -> NDArray[Any]:
    """Return stored pixels (H, W, ...) as they are shown."""
    columns, rows, swap = _STEPS[turn or 1]
    pixels = pixels[:: -1 if rows else 1, :: -1 if columns else 1]
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if swap else pixels)


def shown_size(file: Any, turn: int | None) -> tuple[int, int]:
    """Return the width and height of an open file once it is turned."""
    return (file.height, file.width) if _STEPS[turn or 1][2] else (file.width, file.height)


def stored_window(file: Any, window: Window, turn: int | None) -> Window:
    """Return where a window of the shown image lies in the file."""
    columns, rows, swap = _STEPS[turn or 1]
    x, y, width, height = (window.y, window.x, window.height, window.width) if swap else window
    x, y = file.width - x - width if columns else x, file.height - y - height if rows else y
    return Window(x, y, width, height)


def _turning(orientation: int) -> int | None:
    return orientation if 2 <= orientation <= 8 else None


def _of_exif(block: bytes) -> int | None:
    return _of_tiff(io.BytesIO(block.removeprefix(b"Exif\0\0")))


def _of_tiff(stream: BinaryIO) -> int | None:
    """An EXIF block is laid out as a TIFF is. A broken one turns nothing."""
    order = "<" if stream.read(2) == b"II" else ">"

    def take(layout: str) -> tuple[Any, ...]:
        return struct.unpack(order + layout, stream.read(struct.calcsize(order + layout)))

    with suppress(struct.error, OverflowError, OSError, ValueError):
        big = take("H") == (43,)
        stream.seek(*take("4xQ" if big else "I"))
        for _ in range(min(*take("Q" if big else "H"), _MOST_TAGS)):
            tag, kind, value = take("HH8x8s" if big else "HH4x4s")
            if tag == _TAG:
                return _turning(*struct.unpack_from(order + ("I" if kind == 4 else "H"), value))
    return None


def _of_png(stream: BinaryIO) -> int | None:
    stream.seek(8)
    while (head := stream.read(8))[4:] not in (b"IDAT", b""):
        if head[4:] == b"eXIf":
            return _of_exif(stream.read(int.from_bytes(head[:4])))
        stream.seek(int.from_bytes(head[:4]) + 4, io.SEEK_CUR)
    stream.seek(max(stream.seek(0, io.SEEK_END) - _PNG_TAIL, 0))
    before, name, after = stream.read().rpartition(b"eXIf")
    size = int.from_bytes(before[-4:])
    is_chunk = name and zlib.crc32(name + after[:size]).to_bytes(4) == after[size : size + 4]
    return _of_exif(after[:size]) if is_chunk else None


def _of_webp(stream: BinaryIO) -> int | None:
    stream.seek(12)
    while head := stream.read(8):
        size = int.from_bytes(head[4:], "little")
        if head[:4] == b"EXIF":
            return _of_exif(stream.read(size))
        stream.seek(size + size % 2, io.SEEK_CUR)
    return None
