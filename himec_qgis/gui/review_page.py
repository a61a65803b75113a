"""The page on which an analyst checks a result, tile by tile or building by building."""

from __future__ import annotations

from functools import partial

from qgis.core import QgsMapLayerProxyModel, QgsPointXY, QgsProject, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsMapLayerComboBox
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QHideEvent, QShowEvent
from qgis.PyQt.QtWidgets import QPushButton, QTabBar, QWidget

from himec_qgis.gui.outline_tools import OutlineTools
from himec_qgis.gui.report_button import ReportButton
from himec_qgis.gui.review_pane import ReviewPane
from himec_qgis.gui.review_subjects import (
    BuildingSubject,
    ItemFilter,
    TileSubject,
    get_revision_label,
)
from himec_qgis.gui.widgets import create_row
from himec_qgis.i18n import tr
from himec_qgis.layers.buildings import BuildingStore
from himec_qgis.layers.intervals import get_date_texts
from himec_qgis.layers.result_metadata import (
    BUILDINGS,
    FOOTPRINTS,
    get_building_table,
    has_changes,
    is_original_result,
    is_reviewable,
    is_series,
    read_run_metadata,
)
from himec_qgis.layers.review_styles import SIGNALS
from himec_qgis.layers.sources import get_source_path

TILE_MODE, BUILDING_MODE = range(2)


class ReviewPage(ReviewPane):
    """Chooses the result and the subject that the pane reviews."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self._store: BuildingStore | None = None
        self._dialogs: list[QWidget] = []
        self.results = QgsMapLayerComboBox()
        self.results.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.report_button = ReportButton(self.results)
        self.tune_button = QPushButton(tr("Fine-tune…"))
        self.tune_button.setToolTip(tr("Make a new model that has learnt from this review."))
        self.modes = QTabBar()
        self.modes.addTab(tr("Tiles"))
        self.modes.addTab(tr("Buildings"))
        self.modes.setToolTip(tr("Review whole tiles, or single buildings (B)"))
        self.modes.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.outline_tools = OutlineTools(canvas, self.get_current_interval)
        top = create_row(self.results, self.report_button, self.tune_button)
        top.setStretch(0, 1)
        self.column.insertLayout(0, top)
        self.column.insertWidget(1, self.modes)
        self.column.insertWidget(self.column.count() - 1, self.outline_tools)
        self.list.shortcuts[Qt.Key.Key_B] = self._toggle_mode
        self.list.shortcuts[Qt.Key.Key_D] = self.outline_tools.draw_button.click
        self.list.shortcuts[Qt.Key.Key_E] = self.outline_tools.edit_button.click
        self._connect_page_signals()
        self._list_results()
        self._set_layer(None)

    def shut_down(self) -> None:
        """Cancel running tasks, and disconnect from the project."""
        QgsProject.instance().layersAdded.disconnect(self._list_results)
        QgsProject.instance().layerWillBeRemoved[str].disconnect(self._handle_layer_removal)
        SIGNALS.edit_mode_changed.disconnect(self.outline_tools.update_edit_button)
        SIGNALS.changed.disconnect(self._handle_outside_change)
        self.report_button.shut_down()
        self.similar_button.shut_down()
        self._set_layer(None)
        self.outline_tools.shut_down()

    def select_tile(self, layer: QgsVectorLayer, fid: int, point: QgsPointXY) -> None:
        """Select what was clicked on the map: the feature `fid` of `layer`, or a building in it."""
        if layer is not self.layer:
            return
        if self.modes.currentIndex() == TILE_MODE:
            self.select_item(lambda tile: tile.fid == fid, moves_map=False)
        else:
            self._select_building_at(point, moves_map=False)

    def list_revisions(self) -> None:
        """List only what the last added date changed."""
        self.filter_box.setCurrentText(get_revision_label())

    def showEvent(self, event: QShowEvent | None) -> None:
        """Load the selected result."""
        self._open_result()

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Stop drawing."""
        super().hideEvent(event)
        self.outline_tools.stop_drawing()

    def _connect_page_signals(self) -> None:
        QgsProject.instance().layersAdded.connect(self._list_results)
        QgsProject.instance().layerWillBeRemoved[str].connect(self._handle_layer_removal)
        SIGNALS.edit_mode_changed.connect(self.outline_tools.update_edit_button)
        SIGNALS.changed.connect(self._handle_outside_change)
        self.results.layerChanged.connect(self._open_result)
        self.modes.currentChanged.connect(self._handle_mode_change)
        self.tune_button.clicked.connect(self._open_fine_tune_dialog)
        self.report_button.status_changed.connect(self.show_status)
        self.outline_tools.status_changed.connect(self.show_status)
        self.outline_tools.building_added.connect(partial(self._select_building, moves_map=False))
        for view in self.date_views:
            view.clicked.connect(self._select_building_at)

    def _list_results(self) -> None:
        layers = QgsProject.instance().mapLayers().values()
        self.results.setExceptedLayerList([layer for layer in layers if not _is_listed(layer)])

    def _open_result(self) -> None:
        layer = self.results.currentLayer()
        if layer is not self.layer:
            self._set_layer(layer if self.isVisible() and _is_listed(layer) else None)

    def _handle_layer_removal(self, layer_id: str) -> None:
        if self.layer is not None and self.layer.id() == layer_id:
            self._set_layer(None)

    def _set_layer(self, layer: QgsVectorLayer | None) -> None:
        self._store = _open_store(layer) if layer is not None else None
        self.set_result(layer, self._store)
        self.outline_tools.set_store(self._store)
        self.tune_button.setEnabled(has_changes(layer) and not is_series(layer))
        has_findings = self._store is not None and self._store.table == BUILDINGS
        self.modes.setVisible(self._store is not None and not has_findings)
        self._set_mode(BUILDING_MODE if has_findings else TILE_MODE)

    def _set_mode(
        self, mode: int, target: ItemFilter | None = None, *, moves_map: bool = True
    ) -> None:
        """Load the list of `mode`, and then select the first item that passes `target`."""
        self.modes.blockSignals(True)
        self.modes.setCurrentIndex(mode)
        self.modes.blockSignals(False)
        tiles = TileSubject(self.layer, self._store) if is_reviewable(self.layer) else None
        is_by_building = mode == BUILDING_MODE
        subject = BuildingSubject(self._store, tiles) if self._store and is_by_building else tiles
        self.load_subject(subject, target, moves_map=moves_map)

    def _toggle_mode(self) -> None:
        if not self.modes.isHidden():
            self.modes.setCurrentIndex(1 - self.modes.currentIndex())

    def _handle_mode_change(self, mode: int) -> None:
        """Stay at the current tile and interval."""
        current = self.get_current_item()
        key = current and (current.tile_id, current.interval)
        self._set_mode(mode, key and (lambda item: (item.tile_id, item.interval) == key))

    def _handle_outside_change(self, path: str) -> None:
        if self.layer is None or get_source_path(self.layer.source()) != path:
            return
        if get_date_texts(read_run_metadata(path) or {}) != self.model.date_texts:
            # A date was added, so the images and the rows are read again.
            self._set_layer(None)
            self._open_result()
        elif self._store:
            self._store.reload_log()
            self.reload_items()

    def _select_building_at(self, point: QgsPointXY, *, moves_map: bool = True) -> None:
        if (
            self._store
            and (fid := self._store.find_building(point, self.get_current_interval())) is not None
        ):
            self._select_building(fid, moves_map=moves_map)

    def _select_building(self, fid: int, *, moves_map: bool) -> None:
        if self.modes.currentIndex() == BUILDING_MODE and fid in self.model.items:
            self.select_item(lambda item: item.fid == fid, moves_map=moves_map)
        else:
            self._set_mode(BUILDING_MODE, lambda item: item.fid == fid, moves_map=moves_map)

    def _open_fine_tune_dialog(self) -> None:
        # `qgis.processing` lacks the dialogs until QGIS has loaded this plugin of its own.
        import processing  # noqa: QGS111

        dialog = processing.createAlgorithmDialog("himec:finetunemodel", {"RESULT": self.layer})
        # A dialog works only while Python holds it.
        self._dialogs.append(dialog)
        dialog.show()


def _is_listed(layer: QgsVectorLayer | None) -> bool:
    return is_reviewable(layer) or get_building_table(layer) == BUILDINGS


def _open_store(layer: QgsVectorLayer) -> BuildingStore | None:
    """Return the buildings of the result of `layer`, brought up to date, if it has any."""
    path = get_source_path(layer.source())
    if get_building_table(layer) == BUILDINGS:
        store = BuildingStore(path, BUILDINGS)
    elif has_changes(layer) and is_original_result(layer) and read_run_metadata(path, FOOTPRINTS):
        store = BuildingStore(path, FOOTPRINTS)
    else:
        return None
    store.synchronize()
    return store
