"""The inputs of the Describe page, as the Processing algorithm's parameters."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from qgis.core import QgsMapLayerProxyModel, QgsProject, QgsSettings
from qgis.gui import (
    QgsCollapsibleGroupBox,
    QgsDoubleSpinBox,
    QgsMapCanvas,
    QgsMapLayerComboBox,
    QgsSpinBox,
)
from qgis.PyQt.QtCore import Qt, QTimer, pyqtSignal, pyqtSlot
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QFormLayout, QGridLayout, QLabel, QWidget

from himec_qgis import bundle, models
from himec_qgis.gui.image_list import ImageList
from himec_qgis.gui.model_picker import ModelPicker
from himec_qgis.gui.output_picker import OutputPicker
from himec_qgis.gui.region_picker import DRAWN, OVERLAP, RegionPicker
from himec_qgis.gui.widgets import create_row, create_tool_button
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.date_order import propose_raster_pair
from himec_qgis.layers.result_metadata import is_original_result, is_series
from himec_qgis.schema import OPTIONS

SETTINGS_PREFIX = "himec/panel/"
PERSISTED_PARAMETERS = {
    "MODE",
    "REGION",
    "SENSITIVITY",
    "WITH_FOOTPRINTS",
    "WAS_NOW",
    "ALIGN",
    "DEVICE",
    "MAX_TILES",
}
SENSITIVITY, MAX_TILES = OPTIONS["sensitivity"], OPTIONS["max_tiles"]
PAIR_MODE, SCENE_MODE, SERIES_MODE, NEW_DATE_MODE = range(4)
OUTPUT_STEMS = {PAIR_MODE: "changes", SCENE_MODE: "scenes", SERIES_MODE: "series"}


class DescribeForm(QWidget):
    """The input widgets of all modes: a pair, scenes, a series, and a new date of a series."""

    changed = pyqtSignal()
    """Emitted when an input that affects the tile grid changes."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.mode = QComboBox()
        self.mode.addItems([tr("Changes between two images"), tr("Scenes of one image")])
        self.mode.addItems([tr("Changes over time"), tr("A new date of a series")])
        self.images, self.new_image = ImageList(), ImageList(is_single=True)
        self.series = QgsMapLayerComboBox()
        self.series.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.before, self.after, self.image = (
            _create_raster_picker(),
            _create_raster_picker(),
            _create_raster_picker(),
        )
        self._rasters = {"BEFORE": self.before, "AFTER": self.after, "INPUT": self.image}
        self.model = ModelPicker()
        self.was_now = QCheckBox(tr(OPTIONS["was_now"].label))
        self.swap = create_tool_button(bundle.load_icon("swap"), tr("Swap the dates"))
        self.region = RegionPicker(canvas)
        self.sensitivity = QgsDoubleSpinBox()
        self.sensitivity.setRange(SENSITIVITY.minimum, SENSITIVITY.maximum)
        self.sensitivity.setSingleStep(0.05)
        self.sensitivity.setClearValue(SENSITIVITY.default)
        self.sensitivity.setToolTip(tr("Higher finds more changes, and raises more false alarms."))
        self.output = OutputPicker()
        self.overwrite = QCheckBox(tr(OPTIONS["overwrite"].label))
        self.footprints = QCheckBox(tr(OPTIONS["footprints"].label))
        self.align = QCheckBox(tr(OPTIONS["align"].label))
        self.allow_reversed_dates = QCheckBox(tr(OPTIONS["allow_reversed_dates"].label))
        self.device = QComboBox()
        self.device.addItems([tr("Automatic"), tr("CPU"), tr("NVIDIA GPU"), tr("Apple GPU")])
        self.max_tiles = QgsSpinBox()
        self.max_tiles.setRange(1, 2**31 - 1)
        self.max_tiles.setGroupSeparatorShown(True)
        self.max_tiles.setClearValue(MAX_TILES.default)
        self._preselect_timer = QTimer(self)
        self._preselect_timer.setSingleShot(True)
        self._preselect_timer.timeout.connect(self._preselect_rasters)
        self._build_layout()
        self._restore_settings()
        self.restore_rasters()
        self._list_series()
        self._show_mode()
        self.mode.currentIndexChanged.connect(self._show_mode)
        # Deferred, since a new layer enters the layer tree after this signal.
        QgsProject.instance().layersAdded.connect(self._schedule_preselection)
        self.series.layerChanged.connect(self._handle_series_change)
        self.swap.clicked.connect(self._swap_dates)
        for signal in (
            *(self.before.layerChanged, self.after.layerChanged, self.region.changed),
            *(
                self.mode.currentIndexChanged,
                self.image.layerChanged,
                self.images.changed,
                self.new_image.changed,
                self.model.changed,
                self.align.toggled,
                self.allow_reversed_dates.toggled,
                self.max_tiles.valueChanged,
            ),
        ):
            signal.connect(self.changed)

    @property
    def kind(self) -> str:
        """The model kind of the selected mode."""
        return models.SCENES if self.mode.currentIndex() == SCENE_MODE else models.CHANGE

    def get_input_error(self) -> str | None:
        """Return a message if an input is missing, or else None."""
        before, after = self.before.currentLayer(), self.after.currentLayer()
        if self.mode.currentIndex() == NEW_DATE_MODE:
            if self.series.currentLayer() is None:
                return tr("Add a result of Describe changes over time to the project.")
            return self.new_image.get_input_error()
        if self.mode.currentIndex() == SERIES_MODE:
            return self.images.get_input_error() or self.region.get_input_error()
        if self.kind == models.SCENES:
            if self.image.currentLayer() is None:
                return tr("Choose a raster layer.")
        elif before is None or after is None or before is after:
            return tr("Choose two different raster layers.")
        return self.region.get_input_error()

    def get_parameters(self) -> Json:
        """Return the algorithm's parameters. `get_input_error` must have returned None."""
        mode = self.mode.currentIndex()
        parameters = {
            "MODEL": self.model.selected.directory or None,
            "DEVICE": self.device.currentIndex(),
            "MAX_TILES": self.max_tiles.value(),
        }
        if mode == NEW_DATE_MODE:
            (entry,) = self.new_image.entries
            parameters["RESULT"] = self.series.currentLayer().id()
            return parameters | {"INPUT": entry.source, "DATE": entry.get_given_date()}
        parameters |= self.region.get_parameters()
        parameters["OVERWRITE"] = self.overwrite.isChecked()
        parameters["OUTPUT"] = str(self.output.get_path(OUTPUT_STEMS[mode]))
        if mode == SCENE_MODE:
            return parameters | {"INPUT": self.image.currentLayer().id()}
        parameters |= {
            "SENSITIVITY": self.sensitivity.value(),
            "WITH_FOOTPRINTS": self.footprints.isChecked(),
            "WAS_NOW": self.was_now.isChecked(),
            "ALIGN": self.align.isChecked(),
        }
        if mode == SERIES_MODE:
            return parameters | self.images.get_parameters()
        return parameters | {
            "BEFORE": self.before.currentLayer().id(),
            "AFTER": self.after.currentLayer().id(),
            "ALLOW_REVERSED_DATES": self.allow_reversed_dates.isChecked(),
        }

    def save_settings(self) -> None:
        """Save the settings in the QGIS profile, and the rasters in the project."""
        parameters = self.get_parameters() | {
            "REGION": self.region.mode.currentIndex(),
            "MODE": self.mode.currentIndex(),
        }
        for name in parameters.keys() & PERSISTED_PARAMETERS:
            QgsSettings().setValue(SETTINGS_PREFIX + name, parameters[name])
        QgsSettings().setValue(f"{SETTINGS_PREFIX}MODEL_{self.kind}", self.model.selected.directory)
        if self.mode.currentIndex() == SERIES_MODE:
            self.images.save_entries()
        for name in parameters.keys() & self._rasters.keys():
            QgsProject.instance().writeEntry("himec", name, parameters[name])

    def restore_rasters(self) -> None:
        """Select the rasters that the project has saved, or else its only two."""
        project = QgsProject.instance()
        for name, picker in self._rasters.items():
            picker.setLayer(project.mapLayer(project.readEntry("himec", name)[0]))
        self.images.restore_entries()
        self._preselect_rasters()

    def shut_down(self) -> None:
        """Stop the widgets' tasks and map tools."""
        for widget in (self.region, self.images, self.new_image):
            widget.shut_down()

    @pyqtSlot()
    def _schedule_preselection(self) -> None:
        self._list_series()
        self._preselect_timer.start()

    def _handle_series_change(self) -> None:
        # A finished run's layer arrives here too, and must not start another preview.
        if self.mode.currentIndex() == NEW_DATE_MODE:
            self.changed.emit()

    def _list_series(self) -> None:
        layers = QgsProject.instance().mapLayers().values()
        self.series.setExceptedLayerList(
            [layer for layer in layers if not (is_series(layer) and is_original_result(layer))]
        )

    def _preselect_rasters(self) -> None:
        if self.before.currentLayer() is None and self.after.currentLayer() is None:
            pair = propose_raster_pair(QgsProject.instance())
            for picker, layer in zip((self.before, self.after), pair):
                picker.setLayer(layer)

    def _show_mode(self) -> None:
        mode = self.mode.currentIndex()
        for widget, modes in self._modes_by_widget.items():
            widget.setVisible(mode in modes)
        # The group box shows all that it holds when it opens, so these are only disabled.
        for widget in (self.footprints, self.align):
            widget.setEnabled(mode in (PAIR_MODE, SERIES_MODE))
        self.allow_reversed_dates.setEnabled(mode == PAIR_MODE)
        self.model.populate(
            self.kind, QgsSettings().value(f"{SETTINGS_PREFIX}MODEL_{self.kind}", "", str)
        )

    def _restore_settings(self) -> None:
        def read_setting(name: str, default: Any) -> Any:
            return QgsSettings().value(SETTINGS_PREFIX + name, default, type(default))

        self.sensitivity.setValue(read_setting("SENSITIVITY", SENSITIVITY.default))
        self.footprints.setChecked(read_setting("WITH_FOOTPRINTS", OPTIONS["footprints"].default))
        self.mode.setCurrentIndex(read_setting("MODE", 0))
        self.was_now.setChecked(read_setting("WAS_NOW", OPTIONS["was_now"].default))
        self.align.setChecked(read_setting("ALIGN", OPTIONS["align"].default))
        self.device.setCurrentIndex(read_setting("DEVICE", 0))
        self.max_tiles.setValue(read_setting("MAX_TILES", MAX_TILES.default))
        # Opening the panel must not take over the mouse.
        if (mode := read_setting("REGION", OVERLAP)) not in DRAWN:
            self.region.mode.setCurrentIndex(mode)

    def _build_layout(self) -> None:
        advanced = QgsCollapsibleGroupBox(tr("Advanced"))
        advanced.setObjectName("himecAdvanced")
        advanced.setCollapsed(True)
        advanced_layout = QFormLayout(advanced)
        advanced_layout.addRow(self.footprints)
        advanced_layout.addRow(self.align)
        advanced_layout.addRow(self.allow_reversed_dates)
        advanced_layout.addRow(tr("Device"), self.device)
        advanced_layout.addRow(tr(MAX_TILES.label), self.max_tiles)
        # Unlike a form, a grid collapses hidden rows.
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setColumnStretch(1, 1)

        self._modes_by_widget: dict[QWidget, Collection[int]] = {}

        def add_row(modes: Collection[int], text: str, field: QWidget, *extra: QWidget) -> None:
            label, row_index = QLabel(text), grid.rowCount()
            label.setBuddy(field)
            grid.addWidget(label, row_index, 0)
            if isinstance(field, ImageList):
                label.setAlignment(Qt.AlignmentFlag.AlignTop)
            grid.addLayout(create_row(field, *extra), row_index, 1)
            self._modes_by_widget.update(dict.fromkeys([label, field, *extra], modes))

        all_modes, run_modes = range(self.mode.count()), OUTPUT_STEMS.keys()
        add_row(all_modes, tr("&Describe"), self.mode)
        add_row([PAIR_MODE], tr("&Before"), self.before)
        add_row([PAIR_MODE], tr("A&fter"), self.after, self.swap)
        add_row([SCENE_MODE], tr("&Image"), self.image)
        add_row([SERIES_MODE], tr("&Images"), self.images)
        add_row([NEW_DATE_MODE], tr("Se&ries"), self.series)
        add_row([NEW_DATE_MODE], tr("&Image"), self.new_image)
        add_row(run_modes, tr("Re&gion"), self.region)
        add_row(all_modes, tr("M&odel"), self.model)
        add_row([PAIR_MODE, SERIES_MODE], tr("Sensitivit&y"), self.sensitivity)
        add_row([PAIR_MODE, SERIES_MODE], "", self.was_now)
        add_row(run_modes, tr("Save &to"), self.output)
        add_row(run_modes, "", self.overwrite)
        grid.addWidget(advanced, grid.rowCount(), 0, 1, 2)

    def _swap_dates(self) -> None:
        before, after = self.before.currentLayer(), self.after.currentLayer()
        self.before.setLayer(after)
        self.after.setLayer(before)


def _create_raster_picker() -> QgsMapLayerComboBox:
    picker = QgsMapLayerComboBox()
    picker.setFilters(QgsMapLayerProxyModel.Filter.RasterLayer)
    picker.setAllowEmptyLayer(True, tr("Choose a raster"))
    picker.setCurrentIndex(0)
    return picker
