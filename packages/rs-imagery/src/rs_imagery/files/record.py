"""The record of what we wrote in a folder, which tells our files from the user's."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from rs_imagery.errors import DataError
from rs_imagery.files.atomic import folder_beside, require_writable

RECORD_FOLDER = ".written"
SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_GROWING = "growing"  # listed instead of the checksum of a log that is still being written
_SQLITE_HEADER = 100  # bytes, which change when a GeoPackage is merely opened


class Record:
    """The files that we wrote in `folder`, with their checksums.

    A file is ours if it is listed and has not changed since. Only ours are replaced or removed.
    A checksum is listed before its file appears, so a kill or a full disk leaves none unlisted.
    """

    def __init__(self, folder: Path, command: str = "") -> None:
        """Read the folder's record. A `command` never replaces the files of another command."""
        self.folder, self.command = folder, command
        self._list = folder / RECORD_FOLDER / "checksums.jsonl"
        self._checksums: dict[str, list[str]] = {}
        self._commands: dict[str, str] = {}
        for line in self._list.read_bytes().splitlines() if self._list.exists() else ():
            with suppress(ValueError, TypeError):  # A full disk can cut a line short.
                name, checksums, writer = json.loads(line)
                self._checksums[str(name)], self._commands[str(name)] = list(checksums), str(writer)

    @property
    def names(self) -> list[str]:
        """The name of every file that was ever listed, even if it has since changed or gone."""
        return [name for name in self._checksums if Path(name).name == name]

    def is_ours(self, name: str) -> bool:
        """Return whether the file exists and is exactly as we wrote it.

        A Shapefile is several files, and an edit to one of them is an edit to all.
        """
        stem, suffix = os.path.splitext(name)  # noqa: PTH122
        parts = (stem + end for end in SHAPEFILE_PARTS if suffix in SHAPEFILE_PARTS)
        present = (p for p in parts if p in self._checksums and (self.folder / p).exists())
        return all(map(self._is_unchanged, {name, *present}))

    def _is_unchanged(self, name: str) -> bool:
        path, listed = self.folder / name, self._listed(name)
        if _GROWING in listed:
            return path.exists()
        if not (listed and path.is_file()):
            return False
        # While QGIS has a GeoPackage open, its edits are in a file beside it.
        if (log := _write_ahead_log(path)) and log.stat().st_size:
            return False
        return _checksum(path, whole=name not in self._checksums) in listed

    def may_replace(self, name: str) -> bool:
        """Return whether the file is absent, or is unchanged, not open and from this command."""
        if not (path := self.folder / name).exists():
            return True
        same_command = self._commands.get(name, self.command) == self.command
        return same_command and not _write_ahead_log(path) and self.is_ours(name)

    def check(self, names: Iterable[str]) -> None:
        """Raise a `DataError` unless all these files may be written. Call it before the work."""
        require_writable(self.folder)
        for name in names:
            try:
                self._refuse_foreign(name)
            except OSError as error:  # such as a name that is too long
                raise DataError(
                    f"Cannot write {self.folder / name}: {error.strerror}. Choose another --out."
                ) from None

    @contextmanager
    def writing(self, name: str, overwrite: bool = False) -> Iterator[Path]:
        """Yield a temporary path to write a file at.

        If no error occurs, the file and any that were written beside it are moved into the folder
        and recorded. `overwrite` is the user's word that any file of that name may be replaced.
        """
        with folder_beside(self.folder / name) as staging:
            yield staging / name
            made = sorted(staging.iterdir(), key=lambda path: path.name == name)
            for path in made:
                self._refuse_foreign(path.name, overwrite)
            for path in made:
                # Until the new file has its name, the earlier one must still count as ours.
                target = self.folder / path.name
                earlier = [_checksum(target)] if target.is_file() else []
                self._add(path.name, [_checksum(path), *earlier])
                path.replace(target)

    def write_text(self, name: str, text: str) -> None:
        """Write and record a UTF-8 text file. Characters that cannot be encoded become `?`."""
        with self.writing(name) as path:
            path.write_text(text, encoding="utf-8", errors="replace")

    @contextmanager
    def growing(self, name: str) -> Iterator[Path]:
        """Yield the final path of a log, or a folder of logs, that is written bit by bit."""
        self._refuse_foreign(name)
        self._add(name, [_GROWING])
        try:
            yield self.folder / name
        finally:
            with suppress(OSError):  # On a full disk it stays listed as growing.
                self.adopt(name)

    def adopt(self, name: str) -> None:
        """Record an existing file as ours, with its present content."""
        if (path := self.folder / name).exists():
            self._add(name, [_checksum(path) if path.is_file() else _GROWING])

    def remove(self, name: str) -> None:
        """Remove an outdated result, unless `may_replace` forbids it."""
        if self.may_replace(name) and (self.folder / name).exists():
            (self.folder / name).unlink(missing_ok=True)

    def lock(self, purpose: str) -> FileLock:
        """Return a lock that all processes share. It is released when its holder ends."""
        self._list.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._list.with_name(f"{purpose}.lock"))

    def why_kept(self, name: str, overwrite: bool = False) -> str:
        """Return why the file may not be replaced, as in "was edited", or no text if it may."""
        if overwrite and (self.folder / name).is_dir():
            return "is a folder"
        if self.may_replace(name) or (overwrite and not _write_ahead_log(self.folder / name)):
            return ""
        if (writer := self._commands.get(name, self.command)) != self.command:
            return f"was written by `{writer}`"
        return "was edited, or is open" if self._listed(name) else "is not a file that we wrote"

    @contextmanager
    def saving(self, name: str, overwrite: bool) -> Iterator[Path]:
        """Do as `writing` does, for a Python call that saves one file and takes `overwrite`."""
        require_writable(self.folder)
        if cause := self.why_kept(name, overwrite):
            remedy = "Choose another name" + ", or give overwrite=True" * (not overwrite)
            raise DataError(f"{self.folder / name} {cause}, so it is not replaced. {remedy}.")
        with self.writing(name, overwrite) as path:
            yield path

    def _refuse_foreign(self, name: str, overwrite: bool = False) -> None:
        if cause := self.why_kept(name, overwrite):
            remedy = "Choose another --out, or move it."
            raise DataError(f"{self.folder / name} {cause}, so it is not replaced. {remedy}")

    def _listed(self, name: str) -> list[str]:
        """Return the checksums that the file may have if it is ours."""
        if name in self._checksums:
            return self._checksums[name]
        with suppress(OSError, ValueError):  # The first release kept a checksum beside each layer.
            return [(self.folder / f".{name}.sha256").read_text("ascii")]
        return []

    def _add(self, name: str, checksums: list[str]) -> None:
        with self.lock("checksums"), self._list.open("ab") as file:
            file.write(b"\n" + json.dumps([name, checksums, self.command]).encode())
        self._checksums[name], self._commands[name] = checksums, self.command


def written_by_us(files: Iterable[Path]) -> set[Path]:
    """Return those of the files that we wrote and that nobody has changed since."""
    record_of = cache(Record)
    return {file for file in files if record_of(file.parent).is_ours(file.name)}


def _checksum(path: Path, whole: bool = False) -> str:
    """Return a file's SHA-256. A GeoPackage's header is left out unless `whole` is true."""
    with path.open("rb") as file:
        if path.suffix == ".gpkg" and not whole:
            file.seek(_SQLITE_HEADER)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_ahead_log(path: Path) -> Path | None:
    """Return the write-ahead log that a GeoPackage has while a program holds it open."""
    log = path.with_suffix(".gpkg-wal") if path.suffix == ".gpkg" else None
    return log if log and log.exists() else None
