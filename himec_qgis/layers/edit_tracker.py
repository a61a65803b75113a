"""Applies the edits that QGIS's own tools make to a result, even while the panel is closed."""

from __future__ import annotations

from typing import Callable

from qgis.core import QgsFeatureRequest, QgsMapLayer, QgsProject, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from himec_qgis.layers.buildings import BuildingStore
from himec_qgis.layers.result_metadata import get_building_table
from himec_qgis.layers.review_file import ReviewError
from himec_qgis.layers.review_styles import SIGNALS
from himec_qgis.layers.sources import get_source_path


class EditTracker(QObject):
    """Follows the edit sessions of every layer of footprints or findings in the project."""

    failed = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self._boxes_by_layer: dict[str, list[QgsRectangle]] = {}
        self._tables_by_layer: dict[str, str] = {}
        QgsProject.instance().layersAdded.connect(self._track_layers)
        self._track_layers(list(QgsProject.instance().mapLayers().values()))

    def shut_down(self) -> None:
        """Disconnect from the project and its layers."""
        QgsProject.instance().layersAdded.disconnect(self._track_layers)
        for layer in QgsProject.instance().mapLayers().values():
            if layer.id() in self._tables_by_layer:
                layer.beforeEditingStarted.disconnect(self._prepare_editing)
                layer.beforeCommitChanges.disconnect(self._collect_extents)
                layer.afterCommitChanges.disconnect(self._apply_edits)
                layer.editingStarted.disconnect(self._emit_edit_mode)
                layer.editingStopped.disconnect(self._emit_edit_mode)

    def _track_layers(self, layers: list[QgsMapLayer]) -> None:
        for layer in layers:
            if table := get_building_table(layer):
                self._tables_by_layer[layer.id()] = table
                layer.beforeEditingStarted.connect(self._prepare_editing)
                layer.beforeCommitChanges.connect(self._collect_extents)
                layer.afterCommitChanges.connect(self._apply_edits)
                layer.editingStarted.connect(self._emit_edit_mode)
                layer.editingStopped.connect(self._emit_edit_mode)

    def _emit_edit_mode(self) -> None:
        SIGNALS.edit_mode_changed.emit()

    def _prepare_editing(self) -> None:
        self._update_file(self.sender(), BuildingStore.prepare_editing)

    def _collect_extents(self) -> None:
        """Keep the extents of the edited features, both before and after their edits."""
        layer: QgsVectorLayer = self.sender()
        edits = layer.editBuffer()
        fids = {*edits.changedGeometries(), *edits.changedAttributeValues()}
        request = QgsFeatureRequest().setFilterFids([*fids, *edits.deletedFeatureIds()])
        features = [*layer.dataProvider().getFeatures(request), *edits.addedFeatures().values()]
        outlines = [feature.geometry() for feature in features]
        outlines += edits.changedGeometries().values()
        boxes = [outline.boundingBox() for outline in outlines if not outline.isEmpty()]
        self._boxes_by_layer.setdefault(layer.id(), []).extend(boxes)

    def _apply_edits(self) -> None:
        layer: QgsVectorLayer = self.sender()
        boxes = self._boxes_by_layer.pop(layer.id(), [])
        self._update_file(layer, lambda store: store.apply_edits(boxes))

    def _update_file(self, layer: QgsVectorLayer, update: Callable[[BuildingStore], None]) -> None:
        path = get_source_path(layer.source())
        try:
            update(BuildingStore(path, self._tables_by_layer[layer.id()]))
        except ReviewError as error:
            self.failed.emit(str(error))
        SIGNALS.changed.emit(path)
