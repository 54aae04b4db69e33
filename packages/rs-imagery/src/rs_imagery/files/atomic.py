"""Writing files so that each appears whole or not at all."""

import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from rs_imagery.errors import DataError

PARTIAL_PREFIX = ".partial-"


def require_writable(folder: Path) -> None:
    """Raise unless files can be made in `folder`, which need not exist yet. Nothing is left."""
    try:
        str(folder.absolute()).encode()
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except UnicodeEncodeError:  # safetensors and GDAL could not open what is written there.
        raise DataError(f"{folder}: this path is not UTF-8 text. Choose another --out.") from None
    except OSError as error:
        raise DataError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --out."
        ) from None


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden folder to make `path` in, and remove it afterwards."""
    folder = path.absolute().parent / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}"
    try:
        # Not tempfile's, which is private: on Windows, what is made in it stays so when moved out.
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
    """Yield where to write. The file or folder takes its name once the block ends well."""
    with folder_beside(path) as folder:
        yield (partial := folder / path.name)
        if partial.is_dir() and path.is_dir():
            path.rmdir()  # Windows renames nothing onto a folder, even an empty one.
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8")


def remove_fragments(folder: Path, names: Collection[str]) -> None:
    """Remove what a killed process left of the files with these `names`."""
    for fragment in [*folder.glob(f"{PARTIAL_PREFIX}*")]:
        held = [path.name for path in fragment.glob("*")]
        if not held or any(name in names for name in held):
            shutil.rmtree(fragment, ignore_errors=True)
