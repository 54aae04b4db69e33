"""Telling damaged JPEG data from the harmless oddities of cameras' files.

JPEG has no checksum. After damage the decoder goes on with too many blocks or too few, which
shifts the rest of the image, and at most it warns. `GDAL_ERROR_ON_LIBJPEG_WARNING` would refuse
good files too, and does not reach JPEG inside a TIFF, so the warnings are judged here.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_DAMAGED = "its JPEG data is damaged"
_SPARE = 64  # Cameras leave fewer stray bytes than this, or else pad with few distinct values.
_LOST = re.compile(r"premature end of (data|JPEG)|bad \w+ code|instead of RST", re.IGNORECASE)
_STRAY_IN_SCAN = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-7]")
_STRAY_BEFORE_END = re.compile(r"(\d+) extraneous bytes before marker 0x(?!d9)..")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # any but a restart, which lies inside a scan
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _FIRST_NOTE = {0xC0, 0xC1}, 0xC2, 0xDA, 0xE0
_WHOLE_BLOCKS = b"\x00\x3f\x00"  # how the header of a sequential scan must end


class _Listeners(threading.local):
    def __init__(self) -> None:
        self.lists: list[list[str]] = []


_LISTENERS = _Listeners()


def _hear(record: logging.LogRecord) -> bool:
    if _LISTENERS.lists and re.search("libjpeg|JPEGLib", message := record.getMessage()):
        _LISTENERS.lists[-1].append(message)
        return False
    return logging.getLogger("rasterio").isEnabledFor(record.levelno)


@contextmanager
def decoder_warnings() -> Iterator[list[str]]:
    """Yield a list that gathers libjpeg's warnings in this thread, which rasterio only logs."""
    for logger in map(logging.getLogger, ("rasterio._env", "rasterio._err")):
        logger.addFilter(_hear)
        if not logger.isEnabledFor(logging.WARNING):  # `_hear` keeps it as quiet as it was.
            logger.setLevel(logging.WARNING)
    heard: list[str] = []
    _LISTENERS.lists.append(heard)
    try:
        yield heard
    finally:
        _LISTENERS.lists = [other for other in _LISTENERS.lists if other is not heard]


def damage_in(warnings: Iterable[str], strays: re.Pattern[str] = _STRAY_IN_SCAN) -> str | None:
    """Return the words of the first warning that means wrong pixels."""
    for warning in warnings:
        if lost := _LOST.search(warning):
            return f"{_DAMAGED}: {warning[lost.start() :].partition(' (')[0]}"
        if (stray := strays.search(warning)) and int(stray[1]) >= _SPARE:
            return f"{_DAMAGED}: {stray[0]}"
    return None


def unreported_damage(content: bytes, decode: Callable[[bytes], list[str]]) -> str | None:
    """Return the damage in a JPEG file that decoding it does not report.

    `decode` gives the warnings about a stream. libjpeg gives only the first, so a harmless one
    hides the rest, and it gives none if the image is complete before its data ends.
    """
    if (tidied := _tidied(content)) is None:
        return f"{_DAMAGED}: its markers are out of order"
    stream, codes, odd = tidied
    if (odd or _PROGRESSIVE in codes) and (
        damage := damage_in(decode(stream + _END), _STRAY_BEFORE_END)
    ):
        return damage
    stream = stream.rstrip(b"\0\xff")
    # Arithmetic coding may end early without a warning.
    if codes & {*_SEQUENTIAL, _PROGRESSIVE} and len(set(stream[-_SPARE:])) > _SPARE * 5 // 8:
        warnings = decode(stream[:-_SPARE] + _END)
        if all("before marker 0xd9" in warning for warning in warnings):
            return f"{_DAMAGED}: there is more of it than the image has room for"
    return None


def _tidied(content: bytes) -> tuple[bytes, set[int], bool] | None:
    """Return the stream less its oddities and its end, its kinds of segment, and if it was odd.

    Return None if its markers show that it is broken.
    """
    parts, codes, odd, at = [_START], set[int](), False, len(_START)
    while (marker := _MARKER.search(content, at)) and marker[0] != _END:
        if content[at : marker.start()].strip(b"\xff\0") and _SCAN in codes:
            return None
        codes.add(code := marker[0][1])
        odd |= marker.start() > at
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        segment = content[marker.start() : at]
        if code == _SCAN:
            if codes & _SEQUENTIAL and not segment.endswith(_WHOLE_BLOCKS):
                segment, odd = segment[: -len(_WHOLE_BLOCKS)] + _WHOLE_BLOCKS, True
            following = _MARKER.search(content, at)
            end = following.start() if following else len(content)
            if any(r[0] % 8 != n % 8 for n, r in enumerate(_RESTART.findall(content, at, end))):
                return None
            segment, at = segment + content[at:end], end
        if code < _FIRST_NOTE:
            parts.append(segment)
    return (b"".join(parts), codes, odd) if marker else None
