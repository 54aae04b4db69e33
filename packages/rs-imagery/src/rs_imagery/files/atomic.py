"""Writing files so that each appears whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from rs_imagery.errors import DataError

PARTIAL_PREFIX = ".partial-"


def require_utf8_name(path: Path) -> None:
    """Raise a `DataError` unless the full path is valid UTF-8, as GDAL and safetensors need."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path.absolute()).decode(errors="backslashreplace")
        raise DataError(f"{shown}: this path is not UTF-8 text. Use another name.") from None


def require_writable(folder: Path) -> None:
    """Raise a `DataError` unless files can be made in `folder`, which need not exist yet."""
    try:
        require_utf8_name(folder)
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise DataError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from None


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder beside `path`, and remove it afterwards.

    An `OSError` about a file in that folder is raised as one about `path`.
    """
    folder = path.absolute().parent / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}"
    try:
        # On Windows, files made in one of tempfile's folders would stay private when moved out.
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        if error.errno and (error.filename is None or PARTIAL_PREFIX in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` if no error occurs."""
    with folder_beside(path) as folder:
        yield (partial := folder / path.name)
        if partial.is_dir() and path.is_dir():
            path.rmdir()  # Windows renames nothing onto a folder, even an empty one.
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file, which appears whole or not at all."""
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8")


def remove_fragments(folder: Path, names: Collection[str]) -> None:
    """Remove the temporary folders that a killed process left while writing these `names`."""
    for fragment in list(folder.glob(f"{PARTIAL_PREFIX}*")):
        held = [path.name for path in fragment.glob("*")]
        if not held or any(name in names for name in held):
            shutil.rmtree(fragment, ignore_errors=True)
