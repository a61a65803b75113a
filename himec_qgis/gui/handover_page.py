"""The page that checks permits, and hands over parcels as a layer, a spreadsheet and a PDF."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsMapLayer, QgsMapLayerProxyModel, QgsProject, QgsVectorLayer
from qgis.gui import QgsCollapsibleGroupBoxBasic, QgsFileWidget, QgsMapLayerComboBox
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import (
    QComboBox,
    QFormLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSpinBox,
    QWidget,
)

from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import create_column, create_label, create_row, get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import is_series
from himec_qgis.layers.results import add_layer_on_top
from himec_qgis.layers.sources import find_unused_path, get_source_path
from himec_qgis.processing import parcel_inputs
from himec_qgis.processing.hand_over import HandOver
from himec_qgis.processing.table_sink import TABLE_EXTENSIONS

Filter = QgsMapLayerProxyModel.Filter
OUTPUT_FIELDS = ({"change", "tile_id"}, {"built_m2", "described"}, {"unregistered_m2"})
"""Fields that identify HIMEC's footprints and summaries, which are not offered as inputs."""


def _create_layer_picker(layer_filter: QgsMapLayerProxyModel.Filter) -> QgsMapLayerComboBox:
    picker = QgsMapLayerComboBox()
    picker.setFilters(layer_filter)
    return picker


def _create_file_picker(file_filter: str, placeholder: str) -> QgsFileWidget:
    picker = QgsFileWidget()
    picker.setFilter(file_filter)
    picker.lineEdit().setPlaceholderText(placeholder)
    return picker


def _is_own_output(layer: QgsMapLayer) -> bool:
    names = set(layer.fields().names()) if isinstance(layer, QgsVectorLayer) else set()
    return any(fields <= names for fields in OUTPUT_FIELDS)


class HandOverForm(QWidget):
    """The inputs of `HandOver`."""

    def __init__(self) -> None:
        super().__init__()
        self.result = _create_layer_picker(Filter.PolygonLayer)
        self.parcels = _create_layer_picker(Filter.PolygonLayer)
        self.permits = _create_layer_picker(Filter.VectorLayer)
        self.permits.setAllowEmptyLayer(True)
        self.permits.setLayer(None)
        self.permits_file = _create_file_picker(
            tr("Tables") + " (*.xlsx *.xls *.ods *.csv *.tsv *.txt)", tr("Or an XLSX or CSV file")
        )
        self.template = _create_file_picker(tr("Layout template") + " (*.qpt)", tr("Default"))
        names = ("TITLE", *parcel_inputs.DATE_PARAMETERS, *parcel_inputs.FIELD_PARAMETERS)
        self.texts = {name: QLineEdit() for name in names}
        self.table_format = QComboBox()
        self.table_format.addItems([extension.upper() for extension in TABLE_EXTENSIONS])
        self.date_order = QComboBox()
        self.date_order.addItems(parcel_inputs.get_date_order_labels())
        self.permit_years = QSpinBox()
        self.permit_years.setRange(0, parcel_inputs.MAX_PERMIT_YEARS)
        self.permit_years.setValue(parcel_inputs.DEFAULT_PERMIT_YEARS)
        self.options = QgsCollapsibleGroupBoxBasic(tr("Options"))
        self._add_rows()
        self.options.setCollapsed(True)
        self.list_layers()
        self._clear_result_texts()
        self.result.layerChanged.connect(self._clear_result_texts)
        self.permits.activated.connect(lambda: self.permits_file.setFilePath(""))
        self.permits_file.fileChanged.connect(self._clear_permits_layer)

    def list_layers(self) -> None:
        """Offer results only as the result, and only other layers as parcels and permits."""
        layers = list(QgsProject.instance().mapLayers().values())
        results = list(filter(parcel_inputs.has_buildings, layers))
        self.result.setExceptedLayerList([layer for layer in layers if layer not in results])
        for picker in (self.parcels, self.permits):
            picker.setExceptedLayerList([*results, *filter(_is_own_output, layers)])

    def select_result(self, layer: QgsMapLayer | None) -> None:
        """Select `layer` as the result, if it is one that has buildings."""
        if parcel_inputs.has_buildings(layer):
            self.result.setLayer(layer)

    def get_input_error(self) -> str | None:
        """Return a message if an input is missing, or else None."""
        if self.result.currentLayer() is None:
            return tr("Describe changes, or compare an image with a register, first.")
        if self.parcels.currentLayer() is None:
            return tr("Add a polygon layer of parcels to the project.")
        return None

    def get_parameters(self) -> Json:
        """Return the algorithm's parameters. `get_input_error` must have returned None."""
        result = self.result.currentLayer()
        result_path = Path(get_source_path(result.source()))
        # A dot in the directory's name would be taken for the start of a suffix.
        name = f"{result_path.stem}_parcels".replace(".", "_")
        output = find_unused_path(result_path.with_name(name))
        permits = self.permits.currentLayer()
        return {name: field.text() for name, field in self.texts.items()} | {
            "RESULT": result.id(),
            "ZONES": self.parcels.currentLayer().id(),
            "PERMITS": permits.id()
            if permits is not None
            else self.permits_file.filePath().strip(),
            "DATE_ORDER": self.date_order.currentIndex(),
            "PERMIT_YEARS": self.permit_years.value(),
            "TABLE_FORMAT": self.table_format.currentIndex(),
            "TEMPLATE": self.template.filePath().strip(),
            "OUTPUT": str(output),
        }

    def _add_rows(self) -> None:
        labels = parcel_inputs.get_permit_labels()
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(tr("Result"), self.result)
        layout.addRow(tr("Parcels"), self.parcels)
        layout.addRow(labels["PERMITS"], self.permits)
        layout.addRow("", self.permits_file)
        for name, label in zip(parcel_inputs.DATE_PARAMETERS, (tr("Before"), tr("After"))):
            self.texts[name].setPlaceholderText(labels[name])
            self.texts[name].setToolTip(tr("YYYY-MM-DD, if the raster does not record its date."))
            layout.addRow(label, self.texts[name])
        layout.addRow(self.options)
        options = QFormLayout(self.options)
        options.setRowWrapPolicy(QFormLayout.RowWrapPolicy.WrapLongRows)
        options.addRow(tr("Title"), self.texts["TITLE"])
        options.addRow(tr("Spreadsheet"), self.table_format)
        options.addRow(tr("Layout template"), self.template)
        for name in parcel_inputs.FIELD_PARAMETERS:
            self.texts[name].setPlaceholderText(tr("Automatic"))
            options.addRow(labels[name], self.texts[name])
        options.addRow(labels["DATE_ORDER"], self.date_order)
        options.addRow(labels["PERMIT_YEARS"], self.permit_years)

    def _clear_result_texts(self) -> None:
        """Keep one result's dates and title out of another's hand-over."""
        for name in ("TITLE", *parcel_inputs.DATE_PARAMETERS):
            self.texts[name].clear()
        for name in parcel_inputs.DATE_PARAMETERS:
            # A series has its own dates.
            self.texts[name].setEnabled(not is_series(self.result.currentLayer()))

    def _clear_permits_layer(self, path: str) -> None:
        if path:
            self.permits.setLayer(None)


class HandOverPage(QWidget):
    """Runs `HandOver` into a new directory beside the result, and shows its outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.form = HandOverForm()
        self.run_button = QPushButton(get_theme_icon("mActionSaveAsPDF"), tr("Hand over"))
        self.cancel_button = QPushButton(tr("Cancel"))
        self.directory_button = QPushButton(get_theme_icon("mIconFolder"), tr("Open the folder"))
        self.progress = QProgressBar()
        self.status = create_label()
        create_column(
            self,
            create_label(tr("Get a layer, a spreadsheet and a PDF of the changed parcels.")),
            self.form,
            create_row(None, self.cancel_button, self.run_button),
            self.progress,
            self.status,
            create_row(self.directory_button, None),
            None,
        )
        self._runner = TaskRunner(self)
        self._output_directory = ""
        self._show_running(False)
        self.run_button.clicked.connect(self._start_run)
        self.cancel_button.clicked.connect(self._runner.cancel)
        self.directory_button.clicked.connect(lambda: _open_path(self._output_directory))
        self._runner.connect_progress(self.progress, self.status)
        self._runner.succeeded.connect(self._show_outputs)
        self._runner.failed.connect(self._show_failure)
        QgsProject.instance().layersAdded.connect(self.form.list_layers)
        QgsProject.instance().cleared.connect(self._handle_project_cleared)

    def shut_down(self) -> None:
        """Cancel a running task, and disconnect from the project."""
        QgsProject.instance().layersAdded.disconnect(self.form.list_layers)
        QgsProject.instance().cleared.disconnect(self._handle_project_cleared)
        self._runner.cancel_and_wait()

    def _handle_project_cleared(self) -> None:
        # A running job's layer must not be added to the next project.
        self._output_directory = ""
        self._runner.cancel()
        self.directory_button.hide()
        self.status.clear()

    def _start_run(self) -> None:
        if error := self.form.get_input_error():
            self.status.setText(error)
            return
        parameters = self.form.get_parameters()
        self._output_directory = parameters["OUTPUT"]
        self.status.setText(tr("Starting…"))
        self._show_running(True)
        self._runner.start(HandOver(), parameters)

    def _show_running(self, running: bool) -> None:
        self.form.setEnabled(not running)
        self.run_button.setEnabled(not running)
        self.cancel_button.setVisible(running)
        self.progress.setVisible(running)
        self.progress.setValue(0)
        self.directory_button.hide()

    def _show_outputs(self, outputs: Json) -> None:
        self._show_running(False)
        if not self._output_directory:
            return
        lines = [tr("Changed parcels: {CHANGED} of {PARCELS}.")]
        if outputs["METHOD"]:
            counts = tr(
                "Buildings: {PERMITTED} permitted, {UNPERMITTED} unpermitted, "
                "{UNCERTAIN} uncertain."
            )
            lines += [counts, "{METHOD}"]
        lines.append(tr("Saved to {OUTPUT}"))
        self.status.setText("\n".join(line.format_map(outputs) for line in lines))
        self.directory_button.show()
        add_layer_on_top(QgsVectorLayer(outputs["LAYER"], Path(outputs["OUTPUT"]).name))
        if outputs["PDF"]:
            _open_path(outputs["PDF"])

    def _show_failure(self, message: str) -> None:
        self._show_running(False)
        self.status.setText(message)


def _open_path(path: str) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(path))
