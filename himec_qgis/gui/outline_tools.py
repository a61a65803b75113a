"""The buttons that draw a missed building, and open a result's outlines in QGIS's editing tools."""

from __future__ import annotations

from typing import Callable

import qgis.utils
from qgis.core import QgsCoordinateTransform, QgsGeometry, QgsProject, QgsVectorLayer
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QPushButton, QWidget

from himec_qgis.gui.draw_tool import DrawTool
from himec_qgis.gui.widgets import create_row, get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.layers.buildings import BuildingStore, get_class_label, open_private_layer
from himec_qgis.layers.intervals import Interval
from himec_qgis.layers.result_metadata import BUILDINGS, FOOTPRINTS, get_building_table
from himec_qgis.layers.results import add_layer_on_top
from himec_qgis.layers.review_file import ReviewError, find_project_layers

DRAWABLE_CLASSES = {
    FOOTPRINTS: ("appeared", "removed"),
    BUILDINGS: ("unregistered", "extended", "missing"),
}


class OutlineTools(QWidget):
    """Changes the outlines of one result. A building drawn in a series gets `get_interval()`."""

    building_added = pyqtSignal("qint64")
    status_changed = pyqtSignal(str)

    def __init__(self, canvas: QgsMapCanvas, get_interval: Callable[[], Interval]) -> None:
        super().__init__()
        self._get_interval = get_interval
        self._canvas = canvas
        self._store: BuildingStore | None = None
        self._tool = DrawTool(canvas)
        self._tool.draws_rectangle = False
        self.draw_button = QPushButton(get_theme_icon("mActionCapturePolygon"), tr("Draw (D)"))
        self.draw_button.setToolTip(tr("Draw a missed building on the map."))
        self.class_box = QComboBox()
        self.class_box.setToolTip(tr("The class of the buildings that you draw."))
        self.edit_button = QPushButton(get_theme_icon("mActionVertexTool"), tr("Edit (E)"))
        self.edit_button.setToolTip(tr("Reshape, split or merge outlines with QGIS's tools."))
        for button in (self.draw_button, self.edit_button):
            button.setCheckable(True)
        layout = create_row(self.draw_button, self.class_box, self.edit_button)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        self._tool.setButton(self.draw_button)
        self._tool.drawn.connect(self._add_building)
        self.draw_button.clicked.connect(self._toggle_drawing)
        self.edit_button.clicked.connect(self._toggle_editing)

    def shut_down(self) -> None:
        """Delete the map tool, which the canvas owns."""
        self._tool.deleteLater()

    def set_store(self, store: BuildingStore | None) -> None:
        """Switch to the buildings of another result, or to none."""
        self._store = store
        self.stop_drawing()
        self.class_box.clear()
        for class_name in DRAWABLE_CLASSES[store.table] if store else ():
            self.class_box.addItem(get_class_label(class_name), class_name)
        self.setVisible(store is not None)
        self.update_edit_button()

    def stop_drawing(self) -> None:
        """Deactivate the map tool."""
        self._canvas.unsetMapTool(self._tool)

    def update_edit_button(self) -> None:
        """Show whether the outlines are in edit mode, however it was entered."""
        layer = self._find_layer()
        is_editable = layer is not None and layer.isEditable()
        self.edit_button.setChecked(is_editable)
        self.edit_button.setText(tr("Save edits (E)") if is_editable else tr("Edit (E)"))

    def _find_layer(self) -> QgsVectorLayer | None:
        layers = find_project_layers(self._store.path) if self._store else []
        buildings = filter(get_building_table, layers)
        return max(buildings, key=QgsVectorLayer.isEditable, default=None)

    def _require_layer(self, store: BuildingStore) -> QgsVectorLayer:
        """Return the project's layer of the outlines, adding it if there is none."""
        layer = self._find_layer()
        if layer is None:
            layer = open_private_layer(store.path, store.table)
            layer.setName(store.table)
            add_layer_on_top(layer)
        return layer

    def _toggle_drawing(self, is_checked: bool) -> None:
        if is_checked and self._store:
            self._require_layer(self._store)
            self._canvas.setMapTool(self._tool)
            self.status_changed.emit(tr("Click each corner on the map, and right-click to finish."))
        else:
            self.stop_drawing()

    def _add_building(self, outline: QgsGeometry) -> None:
        if not self._store:
            return
        map_crs, crs = self._canvas.mapSettings().destinationCrs(), self._store.layer.crs()
        outline.transform(QgsCoordinateTransform(map_crs, crs, QgsProject.instance()))
        try:
            self.building_added.emit(
                self._store.add_building(
                    outline, self.class_box.currentData(), self._get_interval()
                )
            )
        except ReviewError as error:
            self.status_changed.emit(str(error))

    def _toggle_editing(self) -> None:
        if not self._store:
            return
        layer = self._require_layer(self._store)
        if layer.isEditable():
            if not layer.commitChanges():
                self.status_changed.emit(" ".join(layer.commitErrors()))
        elif layer.startEditing():
            self.stop_drawing()
            iface = qgis.utils.iface
            if iface is not None and iface.mapCanvas() is self._canvas:
                iface.setActiveLayer(layer)
                iface.advancedDigitizeToolBar().show()
                iface.actionVertexToolActiveLayer().trigger()
            self.status_changed.emit(tr("Reshape, split or merge on the map, and then save."))
        else:
            self.status_changed.emit(tr("The result is read-only."))
        self.update_edit_button()
