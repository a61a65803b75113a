"""Loads and styles the layers that the atlas of a hand-over draws."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from qgis.core import (
    QgsFillSymbol,
    QgsGeometryGeneratorSymbolLayer,
    QgsMarkerSymbol,
    QgsPalLayerSettings,
    QgsProcessingException,
    QgsProperty,
    QgsRasterMarkerSymbolLayer,
    QgsRuleBasedRenderer,
    QgsSymbolLayer,
    QgsTextFormat,
    QgsUnitTypes,
    QgsVectorLayer,
    QgsVectorLayerSimpleLabeling,
    QgsWkbTypes,
)
from qgis.PyQt.QtGui import QColor

from himec_qgis import bundle
from himec_qgis.i18n import tr

LAYERS_FILE = "parcels.gpkg"
SUMMARY_TABLE = "zone_summary"

IS_ON_PAGE = "(@atlas_featureid IS NULL OR \"page\" = attribute(@atlas_feature, 'page'))"
# A comparison has one image, which the first map shows without outlines.
IS_ON_MAP = "(@map_id IS NOT 'before' OR \"change\" IN ('built', 'removed'))"
IMAGE_PATH = (
    "@project_folder || '/images/' || \"page\" || if(@map_id = 'before', '_before', '_after') "
    "|| '.jpg'"
)

Rule = QgsRuleBasedRenderer.Rule


class AtlasLayers(NamedTuple):
    """The tables of `LAYERS_FILE`, from the top of the map."""

    buildings: QgsVectorLayer
    parcels: QgsVectorLayer
    pages: QgsVectorLayer


def get_table_source(directory: Path, table: str) -> str:
    """Return the layer source of a table of the hand-over in `directory`."""
    return f"{directory / LAYERS_FILE}|layername={table}"


def load_atlas_layers(directory: Path) -> AtlasLayers:
    """Return the styled layers of the hand-over in `directory`."""
    names = {
        "changed_buildings": tr("Buildings"),
        SUMMARY_TABLE: tr("Parcels"),
        "pages": tr("Pages"),
    }
    layers = AtlasLayers(
        *(QgsVectorLayer(get_table_source(directory, table), name) for table, name in names.items())
    )
    if not all(layer.isValid() for layer in layers):
        raise QgsProcessingException(tr("{} cannot be opened.").format(directory / LAYERS_FILE))
    colors = json.loads((bundle.RESOURCES / "styles" / "colors.json").read_bytes())
    _style_buildings(layers.buildings, colors)
    _label_buildings(layers.buildings, colors)
    _style_pages(layers.pages, colors)
    return layers


def _create_outline(color: str, casing_color: str, width: float) -> QgsFillSymbol:
    """Return a symbol without a fill, whose line of `width` mm has a dark casing."""
    casing, line = (
        QgsFillSymbol.createSimple(
            {"style": "no", "outline_color": line_color, "outline_width": str(line_width)}
        )
        for line_color, line_width in ((casing_color, width + 0.3), (color, width))
    )
    casing.appendSymbolLayer(line.takeSymbolLayer(0))
    return casing


def _style_buildings(layer: QgsVectorLayer, colors: dict[str, str]) -> None:
    labels = {
        "built": tr("Built"),
        "removed": tr("Removed"),
        "unregistered": tr("Unregistered"),
        "extended": tr("Extended"),
        "missing": tr("Missing"),
    }
    changes = layer.uniqueValues(layer.fields().indexOf("change"))
    root = Rule(None)
    for change in filter(changes.__contains__, labels):
        condition = f"\"change\" = '{change}' AND {IS_ON_PAGE} AND {IS_ON_MAP}"
        symbol = _create_outline(colors[change], colors["casing"], 0.5)
        root.appendChild(Rule(symbol, filterExp=condition, label=labels[change]))
    layer.setRenderer(QgsRuleBasedRenderer(root))


def _label_buildings(layer: QgsVectorLayer, colors: dict[str, str]) -> None:
    text_format = QgsTextFormat()
    text_format.setSize(9)
    text_format.setColor(QColor("white"))
    text_buffer = text_format.buffer()
    text_buffer.setEnabled(True)
    text_buffer.setSize(0.6)
    text_buffer.setColor(QColor(colors["casing"]))
    text_format.setBuffer(text_buffer)
    settings = QgsPalLayerSettings()
    settings.setFormat(text_format)
    settings.fieldName = f'if({IS_ON_PAGE} AND {IS_ON_MAP}, "number", NULL)'
    settings.isExpression = True
    # Each number is directly above its building, where it covers no part of the roof.
    settings.geometryGenerator = "make_point(x(centroid($geometry)), y_max($geometry))"
    settings.geometryGeneratorType = QgsWkbTypes.GeometryType.PointGeometry
    settings.geometryGeneratorEnabled = True
    settings.placement = QgsPalLayerSettings.Placement.OverPoint
    settings.quadOffset = QgsPalLayerSettings.QuadrantPosition.QuadrantAbove
    settings.displayAll = True
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)


def _style_pages(layer: QgsVectorLayer, colors: dict[str, str]) -> None:
    """Draw each page's image at its frame, in map units, and the parcel's outline over it."""
    marker = QgsRasterMarkerSymbolLayer()
    marker.setSizeUnit(QgsUnitTypes.RenderUnit.RenderMapUnits)
    properties = QgsSymbolLayer.Property
    marker.setDataDefinedProperty(properties.PropertyName, QgsProperty.fromExpression(IMAGE_PATH))
    for name in (properties.PropertySize, properties.PropertyWidth):
        marker.setDataDefinedProperty(name, QgsProperty.fromField("size"))
    image = QgsGeometryGeneratorSymbolLayer.create(
        {"geometryModifier": 'make_point("x", "y")', "SymbolType": "Marker"}
    )
    # QGIS 3.22's constructor does not take ownership of a list of symbol layers.
    marker_symbol = QgsMarkerSymbol()
    marker_symbol.changeSymbolLayer(0, marker)
    image.setSubSymbol(marker_symbol)
    symbol = _create_outline("white", colors["casing"], 0.35)
    symbol.insertSymbolLayer(0, image)
    root = Rule(None)
    root.appendChild(Rule(symbol, filterExp=IS_ON_PAGE, label=tr("Parcel")))
    layer.setRenderer(QgsRuleBasedRenderer(root))
