"""Shapefile: a map layer in its own CRS, as five files whose fields have short names."""

import re
import shutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from rs_imagery.files.record import SHAPEFILE_PARTS
from rs_imagery.results.features import MapLayer
from rs_imagery.results.interface import ImageFormat

_LONGEST_NAME = 10  # bytes
_SHORT = {"probability": "prob", "background_score": "backg_sc", "centre_std_m": "centre_std"}
_SHORT |= {"width_std_m": "width_std", "height_std_m": "height_std"}
_FIGURE = re.compile(r"^(?=expected_|density_)(...)[a-z]+_")  # These leave no room for a class.


def write(path: Path, layer: MapLayer) -> None:
    """Write the `.shp` file and its companions."""
    fields = dict(zip(_short_names(layer.fields), layer.fields.values(), strict=True))
    # GDAL cannot make this format in memory, and pyogrio cannot take every path.
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        made = Path(folder, "layer.shp")
        replace(layer, fields=fields).written_by("ESRI Shapefile", str(made), encoding="UTF-8")
        for suffix in SHAPEFILE_PARTS:
            shutil.move(
                made.with_suffix(suffix), path if suffix == ".shp" else path.with_suffix(suffix)
            )


def _short_names(names: Iterable[str]) -> list[str]:
    """Return names of at most ten bytes. Any that would repeat ends in a number."""
    short: dict[str, str] = {}
    for name in (_SHORT.get(name, _FIGURE.sub(r"\1_", name)).encode() for name in names):
        endings = chain([""], (f"_{number}" for number in count(2)))
        options = (
            name[: _LONGEST_NAME - len(end)].decode(errors="ignore") + end for end in endings
        )
        chosen = next(option for option in options if option.lower() not in short)
        short[chosen.lower()] = chosen
    return list(short.values())


FORMAT = ImageFormat.of_layers(".shp", write, SHAPEFILE_PARTS[1:])
