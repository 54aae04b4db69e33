"""Rows of numbers and names in text files, as people save and type them."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Any

from rs_imagery.errors import DataError

MAX_BYTES = 2**28
MAX_MAGNITUDE = 1e7

_FIELD = re.compile(r'"((?:[^"]|"")*+)"|#(?!\S).*|([^\s,;|"]+)')
_LINE_END = re.compile(r"\r\n?|\n")
_KNOWN_HEADING = re.compile(r"^\s*(imagesource|gsd|acquisition)|\bx_?1\b", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    file: Traversable
    line: int
    fields: list[str]

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.file}, line {self.line}: {problem}")

    def numbers(self, fields: Sequence[str]) -> list[float]:
        for field in fields:
            if not (is_number(field) and abs(float(field)) <= MAX_MAGNITUDE):
                raise self.error(
                    f"{field[:40]!r} is not a number within ±{MAX_MAGNITUDE:,.0f}. Correct it."
                )
        return [float(field) for field in fields]


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def read_rows(file: Traversable, least_fields: int) -> Iterator[Row]:
    """The data rows of a UTF-8 file, split at white space, commas, semicolons or bars.

    Blank lines and `#` comments are passed over. So is a heading: any line above the first row
    that holds too few numbers to be even a damaged row of `least_fields`.
    """
    in_heading, stray = True, None
    for number, line in enumerate(read_lines(file, MAX_BYTES), 1):
        fields = [quoted.replace('""', '"') or bare for quoted, bare in _FIELD.findall(line)]
        fields = [field for field in fields if field]
        if not fields or line.lstrip().startswith("#"):
            continue
        in_heading = (
            in_heading
            and not is_number(fields[0])
            and sum(map(is_number, fields)) < least_fields // 2
        )
        if not in_heading:
            yield Row(file, number, fields)
        elif not _KNOWN_HEADING.search(line):
            stray = stray or Row(file, number, fields)
    if in_heading and stray:
        raise stray.error("this is not a row of coordinates, and none follows. Check the format.")


def read_lines(file: Traversable, max_bytes: int) -> list[str]:
    """Return a file's lines. Unlike `str.splitlines`, this ends none at a control character."""
    return _LINE_END.split(read_text(file, max_bytes))


def read_json(file: Traversable, max_bytes: int) -> Any:
    text = read_text(file, max_bytes)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise DataError(f"{file}, line {error.lineno}: {error.msg}. Correct the JSON.") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file} is nested too deep or has a huge number. Correct it.") from None


def read_text(file: Traversable, max_bytes: int) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(max_bytes + 1)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise DataError(f"{file} cannot be unpacked ({error}). Make the zip again.") from None
    if len(content) > max_bytes:
        raise DataError(f"{file} is over the limit of {max_bytes >> 20} MiB. Split it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise DataError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    return text
