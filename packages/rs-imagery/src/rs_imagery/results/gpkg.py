"""GeoPackage: a map layer in its own CRS, which QGIS opens already coloured by class."""

import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from rs_imagery.drawing.boxes import class_colour
from rs_imagery.results.features import MapLayer
from rs_imagery.results.interface import ImageFormat

_OWN_COLUMNS = {"FID": "fid", "GEOMETRY_NAME": "geom"}  # which make way for a field of that name


def write(path: Path, layer: MapLayer) -> None:
    """Write the layer, with a style if it has classes."""
    taken = {name.lower() for name in layer.fields}
    own = {option: f"gpkg_{name}" for option, name in _OWN_COLUMNS.items() if name in taken}
    # GDAL before 3.7 warns of any version after 1.2.
    path.write_bytes(layer.written_by("GPKG", VERSION="1.2", **own))
    if layer.classes:
        _add_style(path, _style(layer))


def _style(layer: MapLayer) -> str:
    """Return the QML of a style that draws each shape in the colour of its class."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    kind, painter = ("marker", "SimpleMarker") if layer.points else ("fill", "SimpleFill")
    for label, name in enumerate(layer.classes):
        SubElement(categories, "category", value=name, label=name, symbol=str(label), render="true")
        symbol = SubElement(symbols, "symbol", name=str(label), type=kind, alpha="1")
        painting = SubElement(symbol, "layer", {"class": painter, "enabled": "1"})
        options, rgb = (
            SubElement(painting, "Option", type="Map"),
            ",".join(map(str, class_colour(label))),
        )
        look = {"color": f"{rgb},40", "outline_color": f"{rgb},255", "outline_width": "0.5"}
        for key, value in look.items():
            SubElement(options, "Option", name=key, value=value, type="QString")
    return tostring(root, "unicode")


def _add_style(path: Path, qml: str) -> None:
    """Store the layer's default style in the table where QGIS looks for it."""
    names = "f_table_catalog", "f_table_schema", "f_table_name", "f_geometry_column", "styleName"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # The file has no name yet, so needs no care.
        database.execute(
            "CREATE TABLE layer_styles (id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, "
            f"{' TEXT, '.join(names)} TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, "
            "description TEXT, owner TEXT, ui TEXT, update_time DATETIME)"
        )
        database.execute(
            f"INSERT INTO layer_styles ({', '.join(names)}, styleQML, useAsDefault) "
            "VALUES ('', '', 'detections', 'geom', 'classes', ?, 1)",
            [qml],
        )
        database.execute(
            "INSERT INTO gpkg_contents (table_name, data_type, identifier) "
            "VALUES ('layer_styles', 'attributes', 'layer_styles')"
        )


FORMAT = ImageFormat.of_layers(".gpkg", write)
