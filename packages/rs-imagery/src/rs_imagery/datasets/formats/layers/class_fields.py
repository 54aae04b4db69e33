"""Choosing the field of a map layer that holds its classes, and not proper names or ids."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rs_imagery.errors import DataError
from rs_imagery.geo.layers import Layer

_ALWAYS_CLASSES = ("class", "class_name", "classname")
_USUALLY_CLASSES = ("label", "category", "type")
# In OpenStreetMap's exports, `name` is a proper name. Such an export is known by its ids or tags.
_OSM_IDS = {"@id", "osm_id", "osm_way_id", "full_id"}
_OSM_ID = re.compile(r"(node|way|relation)/\d+")
_OSM_TAGS = {"aeroway", "amenity", "building", "highway", "landuse", "leisure", "man_made"}
_OSM_TAGS |= {"natural", "railway", "shop", "tourism", "waterway"}
_SHAPES = {"feature", "multipolygon", "polygon", "rectangle"}
_OBJECT_WORDS = frozenset(
    re.findall(
        r"\w+",
        """aeroplane aircraft airplane airport animal barge baseball basketball bicycle bird boat
        bridge building bus car cargo cattle chimney container court cow crane dam diamond dock
        ferry field fishing ground harbor harbour helicopter helipad house hut large lorry
        motorcycle oil other overpass palm panel parking pedestrian person plane pool road roof
        roundabout sheep shed ship small solar stadium storage swimming tank tanker tennis tent
        tower track tractor trailer train tree truck turbine van vehicle vessel wind windmill
        yacht""",
    )
)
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


def class_fields(
    layers: Sequence[Layer], chosen: str | None, names: bool = True
) -> dict[Layer, str]:
    """Return the field of classes of each layer that has one, which is `chosen` if given.

    The layers are judged together, so that a small one is read as the others are. If `names` is
    false, the field `name` counts only if it is chosen.
    """
    known, found = {layer: field_names(layer) for layer in layers}, dict[Layer, str]()
    usual = [*_ALWAYS_CLASSES, *_USUALLY_CLASSES, *["name"] * names]
    for field in [chosen.lower()] if chosen else usual:
        having = [layer for layer in layers if layer not in found and field in known[layer]]
        if having and (chosen or _holds_classes(having, field, set().union(*known.values()))):
            found |= dict.fromkeys(having, field)
    return found


def _holds_classes(layers: Sequence[Layer], field: str, fields: set[str]) -> bool:
    if field in _ALWAYS_CLASSES:
        return True
    has_ids = bool(fields & _OSM_IDS) or any(map(_OSM_ID.fullmatch, _values(layers, "id")))
    has_tags = bool(fields & _OSM_TAGS)
    if field == "name":
        return not has_ids and _names_are_classes(layers, has_tags)
    return _are_kinds(_values(layers, field), has_ids or has_tags)


def _values(layers: Sequence[Layer], field: str) -> Counter[str]:
    return Counter(field_text(row.fields.get(field)) for layer in layers for row in layer.features)


def _are_kinds(values: Counter[str], from_osm: bool) -> bool:
    """Return whether values are classes, and not ids, shape types or OpenStreetMap's `type`."""
    empty = values.pop("", 0)
    if {value.lower() for value in values} <= _SHAPES:
        return False
    if from_osm and (empty > values.total() or not _OSM_TYPES.isdisjoint(values)):
        return False
    return len(values) < _MANY_IDS or _repeated(values) > _RARELY or _are_common_nouns(values)


def _names_are_classes(layers: Sequence[Layer], has_osm_tags: bool) -> bool:
    """Return whether the field `name` holds classes, or raise a `DataError` if it is unclear."""
    values = _values(layers, "name")
    unnamed = values.pop("", 0)
    if unnamed > values.total() or not values or (unnamed and has_osm_tags):
        return False
    few, repeated = len(values) <= max(_FEW_CLASSES, 2 * values.total() ** 0.5), _repeated(values)
    if few and (_are_common_nouns(values) or (repeated > _MOSTLY and not has_osm_tags)):
        return True
    # With a capital, Oak and Pine look just like Lidl and Aldi.
    are_words = all(value.isalpha() and value.istitle() for value in values)
    in_doubt = few and (are_words or any(map(_names_an_object, values)))
    if has_osm_tags and not (in_doubt and repeated > _MOSTLY):
        return False
    if repeated <= _RARELY and not (in_doubt and len(values) < _MANY_IDS):
        return False
    examples = ", ".join(repr(value[:40]) for value, _ in values.most_common(3))
    raise DataError(
        f"{layers[0]}: the field `name` could hold classes or proper names, such as {examples}. "
        "Give `--class-field name` if they are classes. If they are not, add a field `class`."
    )


def _repeated(values: Counter[str]) -> float:
    """Return the share of the objects whose value another object has too."""
    return sum(count for count in values.values() if count > 1) / values.total()


def _are_common_nouns(values: Counter[str]) -> bool:
    """Return whether each value is a well-known object, or is in lower case with no digits."""
    return all(
        _names_an_object(value) or (value.islower() and not any(map(str.isdigit, value)))
        for value in values
    )


def _names_an_object(value: str) -> bool:
    words = re.split(r"[ _-]", value.lower())
    return all(word in _OBJECT_WORDS or word.removesuffix("s") in _OBJECT_WORDS for word in words)
