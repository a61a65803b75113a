"""Builds the print layout of a hand-over, whose atlas has a page for each changed parcel."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsLayoutItem,
    QgsLayoutItemLabel,
    QgsLayoutItemLegend,
    QgsLayoutItemMap,
    QgsLayoutItemPicture,
    QgsLayoutItemScaleBar,
    QgsLayoutObject,
    QgsLayoutPoint,
    QgsLayoutSize,
    QgsLegendRenderer,
    QgsLegendStyle,
    QgsPrintLayout,
    QgsProcessingException,
    QgsProject,
    QgsProperty,
    QgsReadWriteContext,
    QgsRectangle,
    QgsScaleBarSettings,
    QgsTextFormat,
    QgsUnitTypes,
)
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QFont
from qgis.PyQt.QtXml import QDomDocument

from himec_qgis.i18n import tr
from himec_qgis.layers.atlas_layers import AtlasLayers

LAYOUT_NAME = "Changed parcels"
MAP_IDS = ("before", "after")
NORTH_ARROW = ":/images/north_arrows/layout_default_north_arrow.svg"
DOTS_PER_INCH = 150
INK, GREY = "#1c2530", "#5b6673"

# In millimetres, on an A4 page in portrait.
MARGIN = 12
TEXT_WIDTH = 186
MAP_SIZE = 91
MAP_TOP = 58
MAP_LEFTS = (MARGIN, MARGIN + TEXT_WIDTH - MAP_SIZE)

Box = tuple[float, float, float, float]
"""Left, top, width and height, in millimetres."""


def read_template(path: str) -> QDomDocument:
    """Return a layout template, or raise `QgsProcessingException` unless `path` is one."""
    document = QDomDocument()
    if Path(path).is_file():
        document.setContent(Path(path).read_bytes())
    if document.documentElement().tagName() != "Layout":
        raise QgsProcessingException(tr("{} is not a layout template (.qpt).").format(path))
    return document


def create_layout(
    project: QgsProject, layers: AtlasLayers, template: QDomDocument | None = None
) -> QgsPrintLayout:
    """Add the layout to `project`, and return it.

    Args:
        project: The project that has `layers`.
        layers: What the maps with `MAP_IDS` show. The atlas iterates over the pages.
        template: A restyled copy of the layout, to use in place of the default design.
    """
    layout = QgsPrintLayout(project)
    layout.initializeDefaults()
    if template is None:
        _add_default_items(layout)
    else:
        layout.loadFromTemplate(template, QgsReadWriteContext())
    layout.setName(LAYOUT_NAME)
    for item in layout.items():
        if isinstance(item, QgsLayoutItemMap) and item.id() in MAP_IDS:
            item.setCrs(layers.pages.crs())
            item.setLayers([layers.buildings, layers.pages])
            item.setKeepLayerSet(True)
        elif isinstance(item, QgsLayoutItemLegend):
            item.setAutoUpdateModel(False)
            root = item.model().rootGroup()
            root.removeAllChildren()
            node = root.addLayer(layers.buildings)
            QgsLegendRenderer.setNodeLegendStyle(node, QgsLegendStyle.Style.Hidden)
    atlas = layout.atlas()
    atlas.setCoverageLayer(layers.pages)
    atlas.setPageNameExpression('"parcel"')
    atlas.setEnabled(True)
    project.layoutManager().addLayout(layout)
    return layout


def _add_default_items(layout: QgsPrintLayout) -> None:
    layout.pageCollection().page(0).setPageSize(QgsLayoutSize(210, 297))
    layout.renderContext().setDpi(DOTS_PER_INCH)
    _add_label(layout, "title", '[% "title" %]', (MARGIN, 12, 160, 6), 10, color=GREY)
    page_number = '[% "page" %] / [% @atlas_totalfeatures %]'
    page_label = _add_label(layout, "page", page_number, (174, 12, 24, 6), 10, color=GREY)
    page_label.setHAlign(Qt.AlignmentFlag.AlignRight)
    heading = tr("Parcel {}").format('[% "parcel" %]')
    _add_label(layout, "parcel", heading, (MARGIN, 19, TEXT_WIDTH, 11), 20, is_bold=True)
    _add_label(layout, "totals", '[% "totals" %]', (MARGIN, 32, TEXT_WIDTH, 6), 11)
    permit = tr("Permit status: {}").format('[% "permit" %]')
    _add_label(layout, "permit", permit, (MARGIN, 39, TEXT_WIDTH, 6), 11, is_bold=True)
    for map_id, left in zip(MAP_IDS, MAP_LEFTS):
        name = f"{map_id}_label"
        _add_label(layout, name, f'[% "{name}" %]', (left, MAP_TOP - 6, MAP_SIZE, 6), 10)
        map_item = _add_map(layout, map_id, (left, MAP_TOP, MAP_SIZE, MAP_SIZE))
    top = MAP_TOP + MAP_SIZE + 3
    _add_legend(layout, (MARGIN, top, MAP_SIZE, 10))
    _add_scale_bar(layout, map_item, (MAP_LEFTS[1], top, 60, 10))
    _add_north_arrow(layout, map_item, (MARGIN + TEXT_WIDTH - 9, top, 9, 11))
    _add_label(layout, "details", '[% "details" %]', (MARGIN, top + 17, TEXT_WIDTH, 98), 9.5)
    _add_label(layout, "method", '[% "method" %]', (MARGIN, 269, TEXT_WIDTH, 20), 7, color=GREY)


def _add_item(layout: QgsPrintLayout, item: QgsLayoutItem, item_id: str, box: Box) -> None:
    item.setId(item_id)
    layout.addLayoutItem(item)
    item.attemptMove(QgsLayoutPoint(*box[:2]))
    item.attemptResize(QgsLayoutSize(*box[2:]))


def _create_text_format(size: float, color: str = INK, *, is_bold: bool = False) -> QgsTextFormat:
    font = QFont()
    font.setBold(is_bold)
    text_format = QgsTextFormat()
    text_format.setFont(font)
    text_format.setSize(size)
    text_format.setColor(QColor(color))
    return text_format


def _add_label(
    layout: QgsPrintLayout,
    item_id: str,
    text: str,
    box: Box,
    size: float,
    *,
    color: str = INK,
    is_bold: bool = False,
) -> QgsLayoutItemLabel:
    """Add a plain-text label. Users' text enters only as field values, which are not evaluated."""
    label = QgsLayoutItemLabel(layout)
    label.setText(text)
    label.setHAlign(Qt.AlignmentFlag.AlignLeft)
    text_format = _create_text_format(size, color, is_bold=is_bold)
    # Labels have a text format from QGIS 3.24 on.
    if hasattr(label, "setTextFormat"):
        label.setTextFormat(text_format)
    else:
        label.setFont(text_format.toQFont())
        label.setFontColor(text_format.color())
    _add_item(layout, label, item_id, box)
    return label


def _add_map(layout: QgsPrintLayout, map_id: str, box: Box) -> QgsLayoutItemMap:
    map_item = QgsLayoutItemMap(layout)
    _add_item(layout, map_item, map_id, box)
    map_item.setExtent(QgsRectangle(0, 0, *box[2:]))
    map_item.setFrameEnabled(True)
    keys = QgsLayoutObject.DataDefinedProperty
    for key, expression in (
        (keys.MapXMin, '"x" - "size" / 2'),
        (keys.MapXMax, '"x" + "size" / 2'),
        (keys.MapYMin, '"y" - "size" / 2'),
        (keys.MapYMax, '"y" + "size" / 2'),
    ):
        map_item.dataDefinedProperties().setProperty(key, QgsProperty.fromExpression(expression))
    return map_item


def _add_legend(layout: QgsPrintLayout, box: Box) -> None:
    legend = QgsLayoutItemLegend(layout)
    legend.setColumnCount(3)
    legend.setSplitLayer(True)
    legend.setBoxSpace(0.5)
    legend.setSymbolWidth(5)
    legend.setSymbolHeight(3)
    style = legend.rstyle(QgsLegendStyle.Style.SymbolLabel)
    # Legend styles have a text format from QGIS 3.30 on.
    if hasattr(style, "setTextFormat"):
        style.setTextFormat(_create_text_format(9))
    else:
        style.setFont(_create_text_format(9).toQFont())
    _add_item(layout, legend, "legend", box)


def _add_scale_bar(layout: QgsPrintLayout, map_item: QgsLayoutItemMap, box: Box) -> None:
    scale_bar = QgsLayoutItemScaleBar(layout)
    scale_bar.setLinkedMap(map_item)
    scale_bar.setUnits(QgsUnitTypes.DistanceUnit.DistanceMeters)
    scale_bar.setUnitLabel("m")
    scale_bar.setSegmentSizeMode(QgsScaleBarSettings.SegmentSizeMode.SegmentSizeFitWidth)
    scale_bar.setMinimumBarWidth(22)
    scale_bar.setMaximumBarWidth(60)
    scale_bar.setNumberOfSegments(2)
    scale_bar.setNumberOfSegmentsLeft(0)
    scale_bar.setHeight(1.5)
    scale_bar.setLabelBarSpace(1.5)
    scale_bar.setTextFormat(_create_text_format(8))
    _add_item(layout, scale_bar, "scale", box)


def _add_north_arrow(layout: QgsPrintLayout, map_item: QgsLayoutItemMap, box: Box) -> None:
    arrow = QgsLayoutItemPicture(layout)
    arrow.setPicturePath(NORTH_ARROW)
    arrow.setLinkedMap(map_item)
    arrow.setNorthMode(QgsLayoutItemPicture.NorthMode.TrueNorth)
    _add_item(layout, arrow, "north", box)
