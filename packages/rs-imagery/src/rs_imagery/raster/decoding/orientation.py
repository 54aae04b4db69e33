"""EXIF orientation: reading it from a file, and turning pixels and windows by it.

An orientation is a number from 1, upright, to 8. Only the format's real tag counts. A copy of it
in GDAL's metadata, as `gdal_translate` leaves, turns the image in no labelling tool.
"""

import io
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rs_imagery.windows import Window

_TAG = 0x0112
_MOST_TAGS = 4096
_PNG_TAIL = 2**17  # An EXIF block that follows the pixels lies within these last bytes.
_PROFILE = "Raw profile type exif"  # ImageMagick keeps EXIF in this PNG text, as hex digits.
_PNG_EXIF = re.compile(rb"eXIf|(?:tEX|zTX|iTX)t" + _PROFILE.encode() + rb"\0")
_LONGEST_PROFILE = 2**20


def exif_orientation(file: Any) -> int | None:
    """Return the orientation by which labelling tools turn an open file, or None if they do not.

    A georeferenced image is never turned, since its georeferencing is for the pixels as stored.
    """
    readers = {"GTiff": _of_tiff, "PNG": _of_png, "WEBP": _of_webp}
    if file.driver not in ("JPEG", *readers) or not file.transform.is_identity or file.gcps[0]:
        return None
    if file.driver == "JPEG":
        tag = file.tags().get("EXIF_Orientation", "")
        return _turning(int(tag)) if tag.isdecimal() else None
    if not os.path.isfile(file.name):  # noqa: PTH113
        return None
    with Path(file.name).open("rb") as stream:
        return readers[file.driver](stream)


def orientation_in(info: Mapping[Any, Any]) -> int | None:
    """Return the orientation in a loaded Pillow image's `info`. Pillow turns a TIFF by itself."""
    return _of_exif(info["exif"]) if info.get("exif") else _of_profile(info.get(_PROFILE, ""))


def turned(pixels: NDArray[Any], turn: int | None) -> NDArray[Any]:
    """Return stored pixels (H, W, ...) as they are shown."""
    columns, rows, swap = _steps(turn)
    pixels = pixels[:: -1 if rows else 1, :: -1 if columns else 1]
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if swap else pixels)


def shown_size(file: Any, turn: int | None) -> tuple[int, int]:
    """Return the width and height of an open file once it is turned."""
    return (file.height, file.width) if _steps(turn)[2] else (file.width, file.height)


def stored_window(file: Any, window: Window, turn: int | None) -> Window:
    """Return where a window of the shown image lies in the file."""
    columns, rows, swap = _steps(turn)
    x, y, width, height = (window.y, window.x, window.height, window.width) if swap else window
    x, y = file.width - x - width if columns else x, file.height - y - height if rows else y
    return Window(x, y, width, height)


def _steps(turn: int | None) -> tuple[bool, bool, bool]:
    """Return whether to reverse the columns, to reverse the rows, and then to swap the two."""
    return turn in (2, 3, 7, 8), turn in (3, 4, 6, 7), turn in (5, 6, 7, 8)


def _turning(orientation: int) -> int | None:
    return orientation if 2 <= orientation <= 8 else None


def _of_exif(block: bytes) -> int | None:
    return _of_tiff(io.BytesIO(block.removeprefix(b"Exif\0\0")))


def _of_tiff(stream: BinaryIO) -> int | None:
    """Return the orientation in a TIFF or an EXIF block, which is laid out alike, or None."""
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


def _of_profile(text: str) -> int | None:
    with suppress(ValueError):
        return _of_exif(bytes.fromhex("".join(text.split("\n")[3:])))
    return None


def _of_png(stream: BinaryIO) -> int | None:
    """Return a PNG's orientation. An EXIF chunk counts before ImageMagick's text."""
    profile = b""
    for kind, content in _exif_chunks(stream):
        if kind == b"eXIf":
            return _of_exif(content)
        with suppress(zlib.error):
            profile = _text_in(kind, content)
    return _of_profile(profile.decode("latin-1"))


def _exif_chunks(stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and content of a PNG's EXIF chunks, before its pixels and near its end."""
    at = stream.seek(8)
    while (head := stream.read(9 + len(_PROFILE)))[4:8] not in (b"IDAT", b""):
        size = int.from_bytes(head[:4])
        if _PNG_EXIF.match(head, 4):
            stream.seek(at + 8)
            yield head[4:8], stream.read(min(size, _LONGEST_PROFILE))
        at = stream.seek(at + size + 12)
    stream.seek(max(stream.seek(0, io.SEEK_END) - _PNG_TAIL, 0))
    for found in _PNG_EXIF.finditer(tail := stream.read(), 4):
        start = found.start()
        end = start + 4 + int.from_bytes(tail[start - 4 : start])
        if end < len(tail) and zlib.crc32(tail[start:end]).to_bytes(4) == tail[end : end + 4]:
            yield tail[start : start + 4], tail[start + 4 : end]


def _text_in(kind: bytes, content: bytes) -> bytes:
    """Return the text of a PNG's text chunk, unpacked if need be."""
    text, packed = content.partition(b"\0")[2], kind == b"zTXt"
    if kind == b"iTXt":  # A flag, a method, a language and a translated keyword come first.
        text, packed = text[2:].split(b"\0", 2)[-1], text[:1] == b"\1"
    elif packed:
        text = text[1:]
    return zlib.decompressobj().decompress(text, _LONGEST_PROFILE) if packed else text


def _of_webp(stream: BinaryIO) -> int | None:
    stream.seek(12)
    while head := stream.read(8):
        size = int.from_bytes(head[4:], "little")
        if head[:4] == b"EXIF":
            return _of_exif(stream.read(size))
        stream.seek(size + size % 2, io.SEEK_CUR)
    return None
