"""Writing files so that each appears whole or not at all, and none that a user edited is lost."""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rs_imagery.errors import DataError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """Yields a hidden folder to make `path` in, and removes it afterwards."""
    folder = path.absolute().parent / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}"
    # Not tempfile's, which is private: on Windows, what is made in it stays so when moved out.
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yields where to write. The file or folder takes its name once the block ends well."""
    with folder_beside(path) as folder:
        yield (partial := folder / path.name)
        if partial.is_dir() and path.is_dir():
            path.rmdir()  # Windows renames nothing onto a folder, even an empty one.
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def whole_and_signed(path: Path) -> Iterator[Path]:
    """As `whole`, for files that people go on to edit. A hidden file keeps their checksum."""
    refuse_edited(path)
    with whole(path) as partial:
        yield partial
        checksum = _checksum(partial)
    _signature(path).write_text(checksum, encoding="utf-8")


def remove_unedited(path: Path) -> None:
    """For an earlier result that the new ones would contradict."""
    with suppress(DataError):
        refuse_edited(path)
        for file in (path, _signature(path)):
            file.unlink(missing_ok=True)


def refuse_edited(path: Path) -> None:
    signature = _signature(path)
    # While QGIS has a GeoPackage open, its edits are in a file beside it.
    if path.exists() and (
        not signature.exists()
        or signature.read_bytes() != _checksum(path).encode()
        or path.with_name(f"{path.name}-wal").exists()
    ):
        raise DataError(
            f"{path} was edited, is open, or is not from this command, so it is not replaced. "
            "Move it, or choose another --out."
        )


def _signature(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
