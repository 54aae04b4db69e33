"""Counting objects by zone, such as by district. An object lies where its centre does.

Shapes: Z zones, N detections.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from rs_engine.detection.totals.searched import Census, Tally, Total, joined
from rs_imagery import LON_LAT, DataError, read_areas
from rs_imagery.files.tables import Fields, rows_of
from rs_imagery.geo.georeference import reprojected
from rs_imagery.results.features import MapLayer
from rs_imagery.words import counted

FIGURES = (*Total.__annotations__, "density")
_OUR_FIELDS = {"class", *FIGURES, "seen", "area_km2"}
# To follow another CRS, a zone's sides are cut into parts of some degrees or metres, within limits.
_DEGREES, _METRES, _PARTS = 0.02, 2000, (16, 4096)
_EQUAL_AREA = "+proj=cea +datum=WGS84 +over"


def read_zones(file: Path) -> MapLayer:
    """Return the polygons in a file with their own fields. One without any gets a `zone` number."""
    first, *others = layers = read_areas(file)
    if others and file.suffix.lower() not in (".kml", ".kmz"):  # Its layers are mere folders.
        raise DataError(
            f"{file} has several layers of polygons, such as {first.name} and {others[0].name}. "
            "Save the one that holds the zones in a file of its own."
        )
    features = [feature for layer in layers for feature in layer.features]
    fields: Fields = {}
    for key, name in {k: n for layer in layers for k, n in layer.spellings.items()}.items():
        values = (feature.fields.get(key) for feature in features)
        plain = [None if isinstance(v, float) and not math.isfinite(v) else v for v in values]
        fields[name] = plain
    fields = _apart(fields, _OUR_FIELDS)
    shapes = np.array([feature.geometry for feature in features], object)
    zones = MapLayer(shapes, fields or {"zone": [*range(1, len(shapes) + 1)]}, first.crs, "zones")
    try:
        if not (np.abs(shapely.bounds(zones.to_crs(LON_LAT).shapes)) <= (360, 90) * 2).all():
            raise DataError("its coordinates do not fit its CRS")
    except DataError as error:
        raise DataError(f"{file}: {error}. Save it again with the right CRS.") from None
    return zones


@dataclass(frozen=True)
class ZoneCounts:
    """What was found in each of the `zones`.

    Attributes:
        shapes: The zones (Z,), in the census's CRS.
        square_kilometres: Their areas (Z,).
        seen: The share (Z,) of each that was searched and has data.
        totals: Each zone's totals by class. It is empty for one that was not seen, or in which
            images overlap.
        doubled: Whether images overlap in each zone (Z,).
        outside: How many of the kept objects lie in no zone.
        repeated: How many lie in several zones.
    """

    zones: MapLayer
    classes: Sequence[str]
    shapes: NDArray[Any]
    square_kilometres: NDArray[np.float64]
    seen: NDArray[np.float64]
    totals: Sequence[dict[str, Total]]
    doubled: NDArray[np.bool_]
    outside: int
    repeated: int

    @classmethod
    def of(cls, zones: MapLayer, census: Census) -> Self:
        """Return the counts of the images in `census` that are on the map."""
        shapes = _in_crs(zones, census.crs)
        # The census's CRS would turn a zone that reaches around the Earth inside out.
        areas = shapely.area(_in_crs(zones, _EQUAL_AREA) if _in_degrees(zones) else shapes)
        areas = areas.clip(min=1e-9)
        seen = _covered(shapes, census.seen) / areas
        strange = [
            image.on_map(
                shapely.union_all(shapely.box(*np.transpose(image.unfamiliar))) & image.seen,
                census.crs,
            )
            for image in census.mapped
            if image.unfamiliar
        ]
        familiar = 1 - _covered(shapes, shapely.make_valid(strange)) / (seen * areas).clip(min=1e-9)
        doubled = _covered(shapes, [census.doubled]) > 0

        tally = joined([image.tally for image in census.mapped])
        centres = np.concatenate([image.centres(zones.crs) for image in census.mapped])
        rows, owners = _within(centres, shapely.make_valid(zones.shapes))
        totals = census.count(owners, Tally(*(column[rows] for column in tally)), familiar.tolist())
        with_objects = np.bincount(owners, tally.kept[rows], len(shapes)) > 0
        entered = shapely.STRtree(shapes).query(census.cores, "intersects")[1]
        known = (np.isin(range(len(shapes)), entered) | with_objects) & ~doubled
        homes = np.bincount(rows, minlength=len(centres))[tally.kept > 0]
        return cls(
            zones,
            [census.confidence.classes[label] for label in census.labels],
            shapes,
            areas / 1e6,
            seen.clip(max=1),
            [total if is_known else {} for total, is_known in zip(totals, known, strict=True)],
            doubled,
            int((homes == 0).sum()),
            int((homes > 1).sum()),
        )

    def figures(self, zone: int, name: str) -> list[float | None]:
        """Return a zone's `FIGURES` for a class. The density is per km² that was seen."""
        if not (total := self.totals[zone].get(name)):
            return [None] * len(FIGURES)
        objects = total["kept"] if total["expected"] is None else total["expected"]
        seen = self.seen[zone] * self.square_kilometres[zone]
        density = float(f"{objects / seen:.5g}") if seen else None
        return [total["kept"], total["expected"], total["low"], total["high"], density]

    def table(self) -> Iterator[Sequence[object]]:
        """Yield a heading, and a row for each zone and class."""
        yield [*self.zones.fields, "class", *FIGURES, *self._extents]
        rows = zip(rows_of(self.zones.fields), rows_of(self._extents), strict=True)
        for zone, (own, extents) in enumerate(rows):
            for name in self.classes:
                yield [*own.values(), name, *self.figures(zone, name), *extents.values()]

    def layer(self) -> MapLayer:
        """Return the zones with their figures, under names such as `kept_ship`."""
        figures = dict(self._extents)
        for name in self.classes:
            columns = zip(
                *(self.figures(zone, name) for zone in range(len(self.seen))), strict=True
            )
            figures |= {
                f"{f}_{name}": [*column] for f, column in zip(FIGURES, columns, strict=True)
            }
        own = _apart(self.zones.fields, set(map(str.lower, figures)))
        return MapLayer(self.zones.shapes, own | figures, self.zones.crs, self.zones.name)

    def notes(self) -> Iterator[str]:
        """Yield notes on the zones without figures, and on why the zones may not add up."""
        zones = counted(len(self.seen), "zone")
        if unseen := sum(not total for total in self.totals) - int(self.doubled.sum()):
            check = " Check the CRS of the zones." * (unseen == len(self.seen))
            yield f"The images miss {unseen:,} of the {zones}. Those get no figures.{check}"
        if doubled := int(self.doubled.sum()):
            yield (
                f"Images overlap in {doubled:,} of the {zones}, so their figures are empty. To "
                "get them, add --mosaic."
            )
        if self.outside:
            yield f"The zones leave out {counted(self.outside, 'object')}."
        if self.repeated:
            yield f"Zones overlap, so they count {counted(self.repeated, 'object')} more than once."

    @cached_property
    def _extents(self) -> Fields:
        areas = [float(f"{area:.6g}") for area in self.square_kilometres]
        shares = zip(self.seen, self.totals, strict=True)
        seen = [float(f"{share:.3g}" if totals else f"{share:.3f}") for share, totals in shares]
        return {"seen": seen, "area_km2": areas}


def _apart(fields: Fields, taken: set[str]) -> Fields:
    """Return the fields, with `zone_` before each name that is `taken` in lower case."""
    renamed, used = {}, taken | set(map(str.lower, fields))
    for name, values in fields.items():
        options = ("zone_" * times + name for times in count(1))
        new = next(n for n in options if n.lower() not in used) if name.lower() in taken else name
        renamed[new] = values
    return renamed


def _in_degrees(zones: MapLayer) -> bool:
    from pyproj import CRS

    return CRS(zones.crs).is_geographic


def _in_crs(zones: MapLayer, crs: str) -> NDArray[Any]:
    """Return the zones as valid geometries in another CRS."""
    lengths, part = shapely.length(zones.shapes), _DEGREES if _in_degrees(zones) else _METRES
    dense = shapely.segmentize(zones.shapes, lengths / (lengths / part).clip(*_PARTS) + 1e-9)
    return shapely.make_valid(shapely.transform(dense, lambda xy: reprojected(xy, zones.crs, crs)))


def _covered(zones: NDArray[Any], covers: Any) -> NDArray[np.float64]:
    """Return the area (Z,) of each zone that lies under any of the geometries `covers`."""
    parts = shapely.get_parts(shapely.union_all(covers))
    shapely.prepare(parts)
    part, zone = shapely.STRtree(zones).query(parts, "intersects")
    areas, cut = shapely.area(zones[zone]), ~shapely.contains(parts[part], zones[zone])
    areas[cut] = shapely.area(shapely.intersection(parts[part[cut]], zones[zone[cut]]))
    return np.bincount(zone, areas, len(zones)).astype(float)


def _within(centres: NDArray[np.float64], zones: NDArray[Any]) -> NDArray[np.intp]:
    """Return each pair (2, M) of a point (N, 2) and a zone that holds it."""
    # A round position may lie exactly on a border. The nudge gives it to only one of the zones.
    nudged = centres + np.spacing(np.abs(centres).max(initial=1)) * np.array([64, 101])
    return shapely.STRtree(shapely.points(nudged)).query(zones, "contains")[::-1]
