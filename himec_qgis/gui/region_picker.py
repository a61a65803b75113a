"""The panel's choice of region."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsGeometry,
    QgsMapLayerProxyModel,
    QgsProcessingFeatureSourceDefinition,
    QgsReferencedRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsMapCanvas, QgsMapLayerComboBox, QgsMapTool
from qgis.PyQt import sip
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QHideEvent, QShowEvent
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QWidget

from himec_qgis.gui.draw_tool import REGION_COLOR, DrawTool
from himec_qgis.gui.widgets import (
    Outline,
    create_column,
    create_row,
    create_tool_button,
    get_theme_icon,
)
from himec_qgis.i18n import tr
from himec_qgis.layers.memory import create_polygon_layer

OVERLAP, MAP_VIEW, POLYGONS, RECTANGLE, POLYGON = range(5)
DRAWN = (RECTANGLE, POLYGON)


class RegionPicker(QWidget):
    """Selects the overlap, the map view, a polygon layer or a drawn shape."""

    changed = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self._canvas, self._outline = canvas, Outline(canvas, REGION_COLOR, 2)
        self._drawing: QgsVectorLayer | None = None
        self._watched_layer: QgsVectorLayer | None = None
        self._previous_tool: QgsMapTool | None = None
        self.tool = DrawTool(canvas)
        self.mode = QComboBox()
        self.mode.addItems([tr("Everything"), tr("Map view"), tr("Polygon layer")])
        self.mode.addItems([tr("Drawn rectangle"), tr("Drawn polygon")])
        self.redraw = create_tool_button(
            get_theme_icon("mActionToggleEditing"), tr("Draw the region again")
        )
        self.polygons = QgsMapLayerComboBox()
        self.polygons.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.selected_only = QCheckBox(tr("Selected features only"))
        layout = create_column(
            self, create_row(self.mode, self.redraw), self.polygons, self.selected_only
        )
        layout.setContentsMargins(0, 0, 0, 0)
        self.setFocusProxy(self.mode)
        self.mode.currentIndexChanged.connect(self._show_mode)
        self.redraw.clicked.connect(self._start_drawing)
        self.tool.drawn.connect(self._set_drawing)
        self.polygons.layerChanged.connect(self._watch_selection)
        self.selected_only.toggled.connect(self.changed)
        canvas.extentsChanged.connect(self._handle_extent_change)
        self._show_mode(OVERLAP)
        self._watch_selection()

    def get_input_error(self) -> str | None:
        """Return a message if the region is incomplete, or else None."""
        mode, layer = self.mode.currentIndex(), self.polygons.currentLayer()
        if mode == RECTANGLE and self._drawing is None:
            return tr("Drag a rectangle on the map.")
        if mode == POLYGON and self._drawing is None:
            return tr("Click the region's corners on the map, and right-click to finish.")
        if mode == POLYGONS and layer is None:
            return tr("Choose a polygon layer for the region.")
        if mode == POLYGONS and self.selected_only.isChecked() and not layer.selectedFeatureCount():
            return tr("No features are selected in the region's layer.")
        return None

    def get_parameters(self) -> dict[str, Any]:
        """Return the region as the parameter EXTENT or MASK; empty for the whole overlap."""
        mode = self.mode.currentIndex()
        if mode == MAP_VIEW:
            crs = self._canvas.mapSettings().destinationCrs()
            return {"EXTENT": QgsReferencedRectangle(self._canvas.extent(), crs)}
        if mode == POLYGONS:
            layer_id, selected = self.polygons.currentLayer().id(), self.selected_only.isChecked()
            return {"MASK": QgsProcessingFeatureSourceDefinition(layer_id, selected)}
        return {"MASK": self._drawing} if mode in DRAWN else {}

    def clear_drawing(self) -> None:
        """Discard the drawn region, and restore the previous map tool."""
        self._drawing = None
        self._outline.clear()
        self._restore_map_tool()

    def shut_down(self) -> None:
        """Remove the drawing and the map tool from the canvas."""
        self.clear_drawing()
        self._canvas.extentsChanged.disconnect(self._handle_extent_change)
        self.tool.deleteLater()

    def showEvent(self, event: QShowEvent | None) -> None:
        """Show the drawn region on the map."""
        self._show_drawing()

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Hide the drawn region, and restore the previous map tool."""
        self._outline.clear()
        self._restore_map_tool()

    def _show_mode(self, mode: int) -> None:
        self.polygons.setVisible(mode == POLYGONS)
        self.selected_only.setVisible(mode == POLYGONS)
        self.redraw.setVisible(mode in DRAWN)
        if mode in DRAWN:
            self._start_drawing()
        else:
            self.clear_drawing()
        self.changed.emit()

    def _start_drawing(self) -> None:
        self.clear_drawing()
        self.tool.draws_rectangle = self.mode.currentIndex() == RECTANGLE
        self._previous_tool = self._canvas.mapTool()
        self._canvas.setMapTool(self.tool)
        self.changed.emit()

    def _restore_map_tool(self) -> None:
        if self._canvas.mapTool() is self.tool:
            self._canvas.unsetMapTool(self.tool)
            if self._previous_tool is not None and not sip.isdeleted(self._previous_tool):
                self._canvas.setMapTool(self._previous_tool)

    def _set_drawing(self, geometry: QgsGeometry) -> None:
        self._drawing = create_polygon_layer(geometry, self._canvas.mapSettings().destinationCrs())
        self._restore_map_tool()
        self._show_drawing()
        self.changed.emit()

    def _show_drawing(self) -> None:
        if self._drawing is not None:
            self._outline.show(next(self._drawing.getFeatures()).geometry(), self._drawing.crs())

    def _handle_extent_change(self) -> None:
        if self.mode.currentIndex() == MAP_VIEW:
            self.changed.emit()

    def _watch_selection(self) -> None:
        if self._watched_layer is not None and not sip.isdeleted(self._watched_layer):
            self._watched_layer.selectionChanged.disconnect(self._handle_polygon_change)
        self._watched_layer = self.polygons.currentLayer()
        if self._watched_layer is not None:
            self._watched_layer.selectionChanged.connect(self._handle_polygon_change)
        self._handle_polygon_change()

    def _handle_polygon_change(self) -> None:
        if self.mode.currentIndex() == POLYGONS:
            self.changed.emit()
