"""Reading GeoPackage, Shapefile, FlatGeobuf and KML through pyogrio.

GDAL picks a driver by a file's content, and some drivers fetch addresses. So each file is first
checked to be what its name says. pyogrio cuts a path at `!` or `;`, so it is given bytes instead.
"""

import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from xml.parsers import expat

import shapely

from rs_imagery.errors import DataError
from rs_imagery.files.record import SHAPEFILE_PARTS
from rs_imagery.geo.layers import MAX_BYTES, Feature, Layer

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, RuntimeError, NotImplementedError, EOFError)
# GDAL gives every KML layer these fields, which only say how to draw it.
_KML_FIELDS = {"altitudemode", "tessellate", "extrude", "visibility", "draworder", "icon"}


def read_geopackage(file: Path) -> Iterator[Layer]:
    """Yield the layers of a GeoPackage."""
    with file.open("rb") as stream:
        _require(file, stream.read(15) == b"SQLite format 3", "a GeoPackage")
    # This form reaches GDAL whole, and lets it see the edits that QGIS keeps in a file beside it.
    source = 'GPKG:"{}"'.format(str(file.absolute()).replace("\\", "\\\\").replace('"', '\\"'))
    yield from _layers(file, source)


def read_flatgeobuf(file: Path) -> Iterator[Layer]:
    """Yield the layer of a FlatGeobuf file."""
    _require(file, (content := read_bytes(file)).startswith(b"fgb\3"), "a FlatGeobuf file")
    yield from _layers(file, content, file.stem)


def read_shapefile(file: Path) -> Iterator[Layer]:
    """Yield the layer of a `.shp` file and those beside it, whatever their letter case."""
    alike = (f for f in file.parent.iterdir() if f.stem.casefold() == file.stem.casefold())
    parts = {f.suffix.lower(): f for f in alike if f.suffix.lower() in SHAPEFILE_PARTS}
    yield from _shapefile(file, file.stem, {end: read_bytes(f) for end, f in parts.items()})


def read_zip(file: Path) -> Iterator[Layer]:
    """Yield a layer for each Shapefile in a zip, at any depth."""
    if not (members := zipped(file, ".shp")):
        raise DataError(f"{file} is not a zip that holds a Shapefile. Give a map layer.")
    for member in members:
        with _unpacking(file) as archive:
            by_name = {name.casefold(): name for name in archive.namelist()}
            names = {end: by_name.get(f"{member[:-4]}{end}".casefold()) for end in SHAPEFILE_PARTS}
            parts = {end: _unpacked(file, archive, name) for end, name in names.items() if name}
        yield from _shapefile(file, PurePosixPath(member).stem, parts)


def read_kml(file: Path) -> Iterator[Layer]:
    """Yield a layer for each folder of a KML or KMZ file."""
    if members := zipped(file, ".kml"):
        with _unpacking(file) as archive:
            content = _unpacked(file, archive, min(members, key=lambda name: name != "doc.kml"))
    else:
        content = read_bytes(file)
    _require(file, _xml_root(content := content.lstrip()) == "kml", "a KML file")
    for layer in _layers(file, content, unnamed=file.stem):
        rows = [row.fields for row in layer.features]
        used = {name for row in rows for name, value in row.items() if value not in (None, "")}
        kept = {
            name: layer.spellings[name] for name in layer.spellings if name in used - _KML_FIELDS
        }
        features = [row._replace(fields={n: row.fields[n] for n in kept}) for row in layer.features]
        yield replace(layer, features=features, spellings=kept)


def zipped(file: Path, suffix: str) -> list[str]:
    """Return the names in a zip that have this suffix. Any other file has none."""
    if not zipfile.is_zipfile(file):
        return []
    with _unpacking(file) as archive:
        names = (name for name in archive.namelist() if name.lower().endswith(suffix))
        return [name for name in names if not PurePath(name).name.startswith(".")]


def read_bytes(file: Path) -> bytes:
    """Return a file's content, or refuse one that is too large for a layer."""
    _refuse_large(file, file.stat().st_size)
    return file.read_bytes()


def no_crs(layer: object, remedy: str = "Assign it one in QGIS, and save it again.") -> DataError:
    """Return the error for a layer that does not say where on Earth it lies."""
    return DataError(f"{layer} has no CRS, so it cannot be placed on a map. {remedy}")


def _shapefile(file: Path, name: str, parts: Mapping[str, bytes]) -> Iterator[Layer]:
    _require(file, parts[".shp"].startswith(b"\0\0\x27\x0a"), "a Shapefile")
    if ".prj" not in parts:
        raise no_crs(file, f"Put {name}.prj beside {name}.shp, or assign a CRS in QGIS.")
    if missing := [end for end in (".shx", ".dbf") if end not in parts]:
        raise DataError(f"{file} lacks {name}{missing[0]}. Keep a Shapefile's parts together.")
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for suffix, part in parts.items():
            archive.writestr(f"layer{suffix}", part)
    yield from _layers(file, content.getvalue(), name)


def _layers(
    file: Path, source: str | bytes, called: str = "", unnamed: str = ""
) -> Iterator[Layer]:
    """Yield the layers that have geometry. They are `called` that, or else as the file says."""
    import pyogrio

    try:
        for number, (name, kind) in enumerate(pyogrio.list_layers(source).tolist()):
            if not kind:  # QGIS keeps styles in a table without geometry.
                continue
            with warnings.catch_warnings(action="ignore"):  # It warns of measures that it drops.
                about, ids, shapes, columns = pyogrio.raw.read(
                    source, layer=number, force_2d=True, return_fids=True, datetime_as_string=True
                )
            name = called or (unnamed if unnamed and name.startswith("pyogrio_") else name)
            if not about["crs"] or "Undefined" in about["crs"][:40]:
                raise no_crs(f"{file}: the layer {name}")
            spellings = {key.lower(): str(key) for key in about["fields"]}
            keys = [key.lower() for key in about["fields"]]
            geometries = shapely.from_wkb(shapes, on_invalid="ignore")
            rows = zip(ids, geometries, *map(_values, columns, about["dtypes"]), strict=True)
            features = [
                Feature(shape, dict(zip(keys, values, strict=True)), f"{name}, fid {fid}")
                for fid, shape, *values in rows
            ]
            yield Layer(file, name, about["crs"], features, spellings)
    except UnicodeEncodeError:
        raise DataError(f"The path {file} is not UTF-8. Rename the file or its folder.") from None
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeError) as error:
        raise DataError(f"{file} cannot be read ({error}). Save the layer again.") from None


def _values(column: Any, declared: str) -> list[Any]:
    """Return a column with None for what is empty. pyogrio makes floats of integers with gaps."""
    whole = declared.startswith("int") and column.dtype.kind == "f"
    return [None if value != value else int(value) if whole else value for value in column.tolist()]


def _xml_root(content: bytes) -> str | None:
    """Return the name of the outermost element, or None if a DTD or a fault comes before it."""
    names: list[str | None] = []
    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartElementHandler = lambda name, _: names.append(name.rpartition(" ")[2])
    parser.StartDoctypeDeclHandler = lambda *_: names.append(None)
    with suppress(expat.ExpatError, LookupError, ValueError):
        parser.Parse(content[: 2**13])
    return names[0] if names else None


def _require(file: Path, holds: bool, kind: str) -> None:
    if not holds:
        raise DataError(f"{file} is not {kind}. Save the layer again.")


def _refuse_large(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB. Split it.")


def _unpacked(file: Path, archive: zipfile.ZipFile, name: str) -> bytes:
    _refuse_large(file, archive.getinfo(name).file_size)
    return archive.read(name)


@contextmanager
def _unpacking(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except _ZIP_FAULTS as error:
        raise DataError(f"{file} cannot be unpacked ({error}). Make the zip again.") from None
