"""Choosing the field of a map layer that holds its classes, and not proper names or ids."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.layers import Layer

_ALWAYS_CLASSES = ("class", "class_name", "classname")
_USUALLY_CLASSES = ("label", "category", "type")
# OpenStreetMap's exports have one of these ids or tags, and their `name` is a proper name.
_OSM_FIELDS = {"@id", "osm_id", "osm_way_id", "full_id"}
_OSM_FIELDS |= {"aeroway", "amenity", "building", "landuse", "leisure", "man_made"}
_OSM_TYPES = {"boundary", "multipolygon", "node", "relation", "way"}
_FEW_CLASSES = 20
_MANY_IDS = 10  # Fewer values may all differ by chance.
_RARELY, _MOSTLY = 0.2, 0.5  # shares of the objects


def field_text(value: Any) -> str:
    """Return a field's value as a class name, which is empty if it was not filled in."""
    text = " ".join(str(value).removesuffix(".0" if isinstance(value, float) else "").split())
    # In a GeoPackage, an empty number is NaN.
    return "" if value is None or text == "nan" else text.encode(errors="replace").decode()


def field_names(layer: Layer) -> set[str]:
    """Return the lower-case names of the fields that any of its features has."""
    return {name for feature in layer.features for name in feature.fields}


def class_fields(layers: Sequence[Layer], chosen: str | None) -> dict[Layer, str]:
    """Return the field of classes of each layer that has one, which is `chosen` if that is given.

    The layers are parts of one labelling. They are judged together, so that a small one is read as
    the others are.
    """
    known, found = {layer: field_names(layer) for layer in layers}, dict[Layer, str]()
    from_osm = any(fields & _OSM_FIELDS for fields in known.values())
    for field in [chosen.lower()] if chosen else [*_ALWAYS_CLASSES, *_USUALLY_CLASSES, "name"]:
        having = [layer for layer in layers if layer not in found and field in known[layer]]
        if having and (chosen or _holds_classes(having, field, from_osm)):
            found |= dict.fromkeys(having, field)
    return found


def _holds_classes(layers: Sequence[Layer], field: str, from_osm: bool) -> bool:
    if field == "name":
        return not from_osm and _names_are_classes(layers)
    return field in _ALWAYS_CLASSES or _are_kinds(_values(layers, field), from_osm)


def _values(layers: Sequence[Layer], field: str) -> Counter[str]:
    return Counter(field_text(one.fields.get(field)) for layer in layers for one in layer.features)


def _are_kinds(values: Counter[str], from_osm: bool) -> bool:
    """Return False for an unused field, for ids, and for OpenStreetMap's own use of `type`."""
    empty = values.pop("", 0)
    if values.keys() <= {"multipolygon"}:
        return False
    if from_osm and (empty > values.total() or not _OSM_TYPES.isdisjoint(values)):
        return False
    return len(values) < _MANY_IDS or _repeated(values) > _RARELY or _are_common_nouns(values)


def _names_are_classes(layers: Sequence[Layer]) -> bool:
    """Return True for a few values that repeat, False for proper names, and refuse all between."""
    values = _values(layers, "name")
    if values.pop("", 0) > values.total() or not values:
        return False
    few, repeated = len(values) <= max(_FEW_CLASSES, 2 * values.total() ** 0.5), _repeated(values)
    if few and (repeated > _MOSTLY or _are_common_nouns(values)):
        return True
    if repeated <= _RARELY:
        return False
    examples = ", ".join(repr(value[:40]) for value, _ in values.most_common(3))
    raise DataError(
        f"{layers[0]}: the field name could hold classes or proper names, such as {examples}. "
        "Give --class-field name if they are classes. If they are not, add a field called class."
    )


def _repeated(values: Counter[str]) -> float:
    """Return the share of the objects whose value another object has too."""
    return sum(count for count in values.values() if count > 1) / values.total()


def _are_common_nouns(values: Counter[str]) -> bool:
    """Proper names have capitals, and ids have digits."""
    return all(value.islower() and not any(map(str.isdigit, value)) for value in values)
