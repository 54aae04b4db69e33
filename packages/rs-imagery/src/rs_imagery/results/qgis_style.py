"""The style with which QGIS draws a GeoPackage of detections: outlines, coloured by class."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

Colour = tuple[int, ...]


def categorised(field: str, colours: Mapping[str, Colour]) -> str:
    """Return the QML of a style that outlines each polygon in the colour of its `field`."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for number, (name, colour) in enumerate(colours.items()):
        SubElement(
            categories, "category", value=name, label=name, symbol=str(number), render="true"
        )
        symbol = SubElement(symbols, "symbol", name=str(number), type="fill", alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options, rgb = SubElement(layer, "Option", type="Map"), ",".join(map(str, colour))
        look = {"color": f"{rgb},40", "outline_color": f"{rgb},255", "outline_width": "0.5"}
        for key, value in look.items():
            SubElement(options, "Option", name=key, value=value, type="QString")
    return tostring(root, "unicode")
