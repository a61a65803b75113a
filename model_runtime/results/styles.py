"""Builds the QGIS styles that a GeoPackage stores for its result layers."""

import json
from collections.abc import Sequence
from copy import deepcopy
from string import Template
from xml.etree import ElementTree  # nosec: only the bundled styles are parsed

from PIL import ImageColor

from model_runtime.core.class_schema import MaskClass
from model_runtime.core.records import Change
from model_runtime.core.resources import RESOURCES
from model_runtime.results.metadata import RunMetadata
from model_runtime.results.schema import BUILDINGS, FOOTPRINTS, TILE_FORMATS

COLORS: dict[str, str] = json.loads((RESOURCES / "styles" / "colors.json").read_bytes())
"""The "#rrggbb" of each kind of change and each finding, from Okabe and Ito's palette."""

_COLOR_ALPHAS = {"color": 12, "outline_color": 255}


def get_class_label(class_name: str) -> str:
    """Return a mask class's name as a legend shows it."""
    return "Built" if class_name == Change.APPEARED else class_name.replace("_", " ").capitalize()


def build_style(layer_name: str, metadata: RunMetadata) -> str:
    """Return the QML of a layer, for the run's record type or mask classes.

    The layers of a series get temporal properties, for QGIS's Temporal Controller.
    """
    if layer_name == FOOTPRINTS:
        qml = _build_footprint_style(metadata.mask_classes)
    elif layer_name == BUILDINGS:
        qml = _read_style(BUILDINGS)
    else:
        qml = _read_style(TILE_FORMATS[metadata.record_type].style_name)
    return Template(qml).safe_substitute(is_series=int(bool(metadata.dates)))


def _read_style(style_name: str) -> str:
    """Return a bundled style, with "r,g,b" for each `${key}` of `COLORS`."""
    channels = {key: ",".join(map(str, ImageColor.getrgb(text))) for key, text in COLORS.items()}
    text = (RESOURCES / "styles" / f"{style_name}.qml").read_text(encoding="utf-8")
    return Template(text).safe_substitute(channels)


def _build_footprint_style(mask_classes: Sequence[MaskClass]) -> str:
    """Return the bundled footprint style with one category for each of `mask_classes`."""
    qml = _read_style(FOOTPRINTS)
    if not mask_classes:
        return qml
    root = ElementTree.fromstring(qml)  # nosec
    categories, symbols = root.findall("renderer-v2/*")
    template, rejected_category, rejected_symbol = symbols[0], categories[-1], symbols[-1]
    categories.clear()
    symbols.clear()
    for index, mask_class in enumerate(mask_classes):
        category = {"value": mask_class.name, "label": get_class_label(mask_class.name)}
        ElementTree.SubElement(categories, "category", category, symbol=str(index), render="true")
        symbol = deepcopy(template)
        symbol.set("name", str(index))
        red, green, blue, *_ = ImageColor.getrgb(mask_class.color)
        for name, alpha in _COLOR_ALPHAS.items():
            for option in symbol.iterfind(f"layer[last()]//Option[@name='{name}']"):
                option.set("value", f"{red},{green},{blue},{alpha}")
        symbols.append(symbol)
    categories.append(rejected_category)
    symbols.append(rejected_symbol)
    doctype = qml.splitlines()[0]
    return f"{doctype}\n{ElementTree.tostring(root, encoding='unicode')}"
