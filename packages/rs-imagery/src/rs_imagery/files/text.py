"""Reading text, JSON and rows of fields, with size limits and errors that name the line."""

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
MAX_JSON_BYTES = 2**30
"""The size limit of a JSON file that holds the labels of a whole dataset."""
MAX_MAGNITUDE = 1e7

_FIELD = re.compile(r'"((?:[^"]|"")*+)"|#(?!\S).*|([^\s,;|"]+)')
_LINE_END = re.compile(r"\r\n?|\n")
_KNOWN_HEADING = re.compile(r"^\s*(imagesource|gsd|acquisition)|\bx_?1\b", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """One line of a text file, split into `fields`. `line` counts from 1."""

    file: Traversable
    line: int
    fields: list[str]

    def error(self, problem: str) -> DataError:
        """Return a `DataError` that puts the file and the line before `problem`."""
        return DataError(f"{self.file}, line {self.line}: {problem}")

    def numbers(self, fields: Sequence[str]) -> list[float]:
        """Return the given fields as numbers, or raise a `DataError` that names the bad one."""
        for field in fields:
            if not (is_number(field) and abs(float(field)) <= MAX_MAGNITUDE):
                raise self.error(
                    f"{field[:40]!r} is not a number within ±{MAX_MAGNITUDE:,.0f}. Correct it."
                )
        return [float(field) for field in fields]


def is_number(field: str) -> bool:
    """Return whether the text can be read as a number."""
    try:
        float(field)
    except ValueError:
        return False
    return True


def read_rows(file: Traversable, least_fields: int) -> Iterator[Row]:
    """Yield the data rows of a UTF-8 file, split at white space, commas, semicolons or bars.

    A field in double quotes is kept whole. Blank lines, `#` comments and headings are skipped. A
    heading is a line above the first row that does not start with a number, and has fewer than
    `least_fields // 2` numbers.
    """
    in_heading, stray = True, None
    for number, line in enumerate(read_lines(file), 1):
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


def read_lines(file: Traversable, max_bytes: int = MAX_BYTES) -> list[str]:
    """Return a UTF-8 file's lines. Only carriage returns and line feeds end a line."""
    return _LINE_END.split(read_text(file, max_bytes))


def read_json(file: Traversable, max_bytes: int = MAX_JSON_BYTES) -> Any:
    """Return the content of a JSON file, or raise a `DataError` that names the faulty line."""
    text = read_text(file, max_bytes)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise DataError(f"{file}, line {error.lineno}: {error.msg}. Correct the JSON.") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file} is nested too deeply or has a huge number. Correct it.") from None


def read_text(file: Traversable, max_bytes: int) -> str:
    """Return a file's text, or raise a `DataError` if it is too large or is not UTF-8."""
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
