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
from functools import cache, partial
from typing import NamedTuple

_DAMAGED = "its JPEG data is damaged"
_SPARE = 64  # Cameras leave fewer stray bytes than this, or else pad with few distinct values.
_LOST = re.compile(r"premature end of (data|JPEG)|bad \w+ code|instead of RST", re.IGNORECASE)
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0x(?!d9)(..)")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # any but a restart, which lies inside a scan
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _FIRST_METADATA = {0xC0, 0xC1}, 0xC2, 0xDA, 0xE0
_RESTART_INTERVAL = 0xDD
_WHOLE_BLOCKS = b"\x00\x3f\x00"  # how the header of a sequential scan must end


class _Listeners(threading.local):
    def __init__(self) -> None:
        self.lists: list[list[str]] = []


_LISTENERS = _Listeners()


def _is_heard(logger: logging.Logger, level: int) -> bool:
    is_listened_to = level >= logging.WARNING and bool(_LISTENERS.lists)
    return is_listened_to or type(logger).isEnabledFor(logger, level)


def _collect(logger: logging.Logger, record: logging.LogRecord) -> None:
    """Divert a warning of libjpeg to this thread's list, and log other records as usual."""
    if _LISTENERS.lists and re.search("libjpeg|JPEGLib", message := record.getMessage()):
        _LISTENERS.lists[-1].append(message)
    elif type(logger).isEnabledFor(logger, record.levelno):
        type(logger).handle(logger, record)


@cache
def _listen() -> None:
    """Hook into rasterio's loggers. A filter would hear nothing where a program turns them off."""
    for logger in map(logging.getLogger, ("rasterio._env", "rasterio._err")):
        vars(logger).update(
            isEnabledFor=partial(_is_heard, logger), handle=partial(_collect, logger)
        )


@contextmanager
def decoder_warnings() -> Iterator[list[str]]:
    """Yield a list that gathers libjpeg's warnings in this thread, which rasterio only logs."""
    _listen()
    warned: list[str] = []
    _LISTENERS.lists.append(warned)
    try:
        yield warned
    finally:
        _LISTENERS.lists = [found for found in _LISTENERS.lists if found is not warned]


def damage_in(warnings: Iterable[str], stream: bytes | None = None) -> str | None:
    """Return the damage, in words, if any of libjpeg's warnings means that pixels are wrong.

    Given the tidied `stream` that they are about, even a few stray bytes count, unless all are 0.
    """
    for warning in warnings:
        if lost := _LOST.search(warning):
            return f"{_DAMAGED}: {warning[lost.start() :].partition(' (')[0]}"
        if stray := _STRAY.search(warning):
            count, marker = int(stray[1]), bytes.fromhex(f"ff{stray[2]}")
            if stream is None:
                harmless = count < _SPARE or not _RESTART.match(marker)
            else:
                harmless = bytes(count) + marker in stream
            if not harmless:
                return f"{_DAMAGED}: {stray[0]}"
    return None


def unreported_damage(
    content: bytes, decode: Callable[[bytes], list[str] | None], first_is_judged: bool = True
) -> str | None:
    """Return the damage, in words, in a JPEG file that decodes without a warning of it.

    `decode` returns libjpeg's warnings about a stream, or None if it fails, which proves nothing.
    libjpeg gives only its first warning, so a harmless one hides the rest, and it gives none if the
    image is complete before its data ends. `first_is_judged` says that the caller has seen it.
    """
    if (tidied := _tidied(content)) is None:
        return f"{_DAMAGED}: its markers are out of order"
    stream, codes, odd, last_scan = tidied
    may_hide = odd or not first_is_judged or codes & {_PROGRESSIVE, _RESTART_INTERVAL}
    if may_hide and (damage := damage_in(decode(stream + _END) or (), stream)):
        return damage
    # A whole image needs its last bytes. Arithmetic coding may end early without a warning.
    data = stream[last_scan].rstrip(b"\0\xff")
    is_data = len(data) > _SPARE and len(set(data[-_SPARE:])) > _SPARE * 5 // 8
    if is_data and codes & {*_SEQUENTIAL, _PROGRESSIVE}:
        warnings = decode(stream[: last_scan.start] + data[:-_SPARE] + _END)
        if warnings is not None and all("before marker 0xd9" in warning for warning in warnings):
            return f"{_DAMAGED}: there is more of it than the image has room for"
    return None


class _Tidied(NamedTuple):
    stream: bytes  # the file without its oddities, its metadata and its end marker
    codes: set[int]  # the kinds of segment that it has
    odd: bool  # whether it had any oddity
    last_scan: slice  # where the stream holds the data of the last scan


def _tidied(content: bytes) -> _Tidied | None:
    """Return a file without the oddities that libjpeg warns of, or None if it is broken."""
    stream, codes, odd, at = bytearray(_START), set[int](), False, len(_START)
    last_scan = slice(0, 0)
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
            start = len(stream) + len(segment)
            last_scan = slice(start, start + end - at)
            segment, at = segment + content[at:end], end
        if code < _FIRST_METADATA:
            stream += segment
    return _Tidied(bytes(stream), codes, odd, last_scan) if marker else None
