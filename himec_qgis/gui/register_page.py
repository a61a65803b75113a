"""The page that compares one image with a register."""

from __future__ import annotations

from qgis.core import QgsMapLayerProxyModel, QgsProject, QgsVectorLayer
from qgis.gui import QgsDoubleSpinBox, QgsFieldComboBox, QgsMapCanvas, QgsMapLayerComboBox
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QFormLayout, QProgressBar, QPushButton, QWidget

from himec_qgis import bundle, models
from himec_qgis.gui.describe_page import DISCARDABLE_ERROR_CODES
from himec_qgis.gui.model_picker import ModelPicker
from himec_qgis.gui.output_picker import OutputPicker
from himec_qgis.gui.region_picker import RegionPicker
from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import confirm_action, create_column, create_label, create_row
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers import results
from himec_qgis.layers.register import find_id_field
from himec_qgis.processing.compare_with_register import SENSITIVITY, CompareWithRegister
from himec_qgis.runtime.messages import Event
from himec_qgis.schema import OPTIONS


class RegisterForm(QWidget):
    """The inputs of `CompareWithRegister`."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.image = QgsMapLayerComboBox()
        self.image.setFilters(QgsMapLayerProxyModel.Filter.RasterLayer)
        self.register = QgsMapLayerComboBox()
        self.register.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.id_field = QgsFieldComboBox()
        self.id_field.setAllowEmptyFieldName(True)
        self.region = RegionPicker(canvas)
        self.model = ModelPicker()
        self.sensitivity = QgsDoubleSpinBox()
        self.sensitivity.setRange(SENSITIVITY.minimum, SENSITIVITY.maximum)
        self.sensitivity.setSingleStep(0.05)
        self.sensitivity.setClearValue(SENSITIVITY.default)
        self.sensitivity.clear()
        self.output = OutputPicker()
        self.output.setFilter("GeoPackage (*.gpkg)")
        self.overwrite = QCheckBox(tr(OPTIONS["overwrite"].label))
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(tr("Image"), self.image)
        layout.addRow(tr("Register"), self.register)
        layout.addRow(tr("Building id"), self.id_field)
        layout.addRow(tr("Region"), self.region)
        layout.addRow(tr("Model"), self.model)
        layout.addRow(tr("Sensitivity"), self.sensitivity)
        layout.addRow(tr("Output"), self.output)
        layout.addRow("", self.overwrite)
        self.model.populate(models.CHANGE, "")
        self.register.layerChanged.connect(self._list_id_fields)
        self._list_id_fields()

    def get_input_error(self) -> str | None:
        """Return a message if an input is missing, or else None."""
        if self.image.currentLayer() is None:
            return tr("Choose a raster layer.")
        if self.register.currentLayer() is None:
            return tr("Choose a polygon layer of known buildings.")
        return self.region.get_input_error()

    def get_parameters(self) -> Json:
        """Return the algorithm's parameters. `get_input_error` must have returned None."""
        return self.region.get_parameters() | {
            "INPUT": self.image.currentLayer().id(),
            "REGISTER": self.register.currentLayer().id(),
            "ID_FIELD": self.id_field.currentField() or None,
            "MODEL": self.model.selected.directory or None,
            "SENSITIVITY": self.sensitivity.value(),
            "OVERWRITE": self.overwrite.isChecked(),
            "OUTPUT": str(self.output.get_path("buildings")),
        }

    def _list_id_fields(self) -> None:
        layer = self.register.currentLayer()
        self.id_field.setLayer(layer)
        if layer is not None:
            self.id_field.setField(find_id_field(layer.fields().names()) or "")


class RegisterPage(QWidget):
    """Runs `CompareWithRegister` with the form's parameters, and adds its result."""

    result_added = pyqtSignal(QgsVectorLayer)
    review_requested = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.form = RegisterForm(canvas)
        self.run_button = QPushButton(bundle.load_icon(), tr("Compare with the register"))
        self.cancel_button = QPushButton(tr("Cancel"))
        self.resume_button = QPushButton(tr("Resume"))
        self.review_button = QPushButton(tr("Review the result"))
        self.progress = QProgressBar()
        self.status = create_label()
        self.licence = create_label(is_small=True)
        create_column(
            self,
            create_label(tr("Find unregistered, extended and missing buildings in one image.")),
            self.form,
            create_row(None, self.cancel_button, self.run_button),
            self.progress,
            self.status,
            create_row(self.resume_button, self.review_button, None),
            None,
            self.licence,
        )
        self._runner = TaskRunner(self)
        self._parameters: Json = {}
        self._error: Json = {}
        self._show_running(False)
        self._show_licence()
        self.form.model.changed.connect(self._show_licence)
        self.run_button.clicked.connect(self._start_new_run)
        self.cancel_button.clicked.connect(self._runner.cancel)
        self.resume_button.clicked.connect(lambda: self._start_run({"RESUME": True}))
        self.review_button.clicked.connect(self.review_requested)
        self._runner.connect_progress(self.progress, self.status)
        self._runner.event_received.connect(self._record_error)
        self._runner.succeeded.connect(self._show_result)
        self._runner.failed.connect(self._show_failure)
        QgsProject.instance().cleared.connect(self._handle_project_cleared)

    def shut_down(self) -> None:
        """Cancel a running task, and disconnect from the project."""
        QgsProject.instance().cleared.disconnect(self._handle_project_cleared)
        self.form.region.shut_down()
        self._runner.cancel_and_wait()

    def _show_licence(self) -> None:
        self.licence.setText(tr("Model licence: {}").format(self.form.model.selected.licence))

    def _handle_project_cleared(self) -> None:
        # A running job's result must not be added to the next project.
        self._parameters = {}
        self._runner.cancel()
        self.form.region.clear_drawing()
        self._show_running(self._runner.is_running)
        self.status.clear()

    def _start_new_run(self) -> None:
        if error := self.form.get_input_error():
            self.status.setText(error)
            return
        self._parameters = self.form.get_parameters()
        self._start_run({})

    def _start_run(self, overrides: Json) -> None:
        self._parameters |= overrides
        self._error = {}
        self.status.setText(tr("Starting…"))
        self._show_running(True)
        self._runner.start(CompareWithRegister(), self._parameters)

    def _record_error(self, event: Event) -> None:
        if event["event"] == "error":
            self._error = dict(event)

    def _show_running(self, running: bool) -> None:
        self.form.setEnabled(not running)
        self.run_button.setEnabled(not running)
        self.cancel_button.setVisible(running)
        self.progress.setVisible(running)
        self.progress.setValue(0)
        self.resume_button.hide()
        self.review_button.hide()

    def _show_result(self, outputs: Json) -> None:
        self._show_running(False)
        if not self._parameters:
            return
        lines = [
            tr("Buildings: {UNREGISTERED} unregistered, {EXTENDED} extended, {MISSING} missing."),
            tr("Confirmed: {CONFIRMED}. Not visible: {NOT_VISIBLE}."),
        ]
        if outputs["UNREADABLE"]:
            lines.append(tr("Unreadable tiles: {UNREADABLE}."))
        saved_line = tr("Saved to {}").format(self._parameters["OUTPUT"])
        self.status.setText("\n".join([*(line.format_map(outputs) for line in lines), saved_line]))
        self.resume_button.setVisible(bool(outputs["UNREADABLE"]))
        self.review_button.show()
        self.result_added.emit(results.add_buildings_to_project(outputs["OUTPUT"]))

    def _show_failure(self, message: str) -> None:
        self._show_running(False)
        self.status.setText(message)
        if not self._parameters:
            return
        if self._error.get("code") in DISCARDABLE_ERROR_CODES:
            question = tr(
                "The earlier results have a review or added fields. Replace them, and lose those?"
            )
            if confirm_action(self, question, tr("Discard the review")):
                self._start_run({"DISCARD_REVIEW": True})
            return
        is_unfinished = self._runner.was_cancelled or self._error.get("remedy") == "resume"
        self.resume_button.setVisible(is_unfinished)
