"""The button that writes a result's report beside it, and opens it."""

from __future__ import annotations

from pathlib import Path

from qgis.gui import QgsMapLayerComboBox
from qgis.PyQt.QtCore import QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QPushButton

from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.result_metadata import has_changes, is_series
from himec_qgis.layers.sources import find_unused_path, get_source_path
from himec_qgis.processing.change_report import TEXT_PARAMETERS, ChangeReport, get_text_labels
from himec_qgis.processing.parcel_inputs import DATE_PARAMETERS


class ReportButton(QPushButton):
    """Asks for the report's texts, and runs the algorithm on the selected result."""

    status_changed = pyqtSignal(str)

    def __init__(self, results: QgsMapLayerComboBox) -> None:
        super().__init__(get_theme_icon("mActionAddHtml"), tr("Report…"))
        self.setToolTip(tr("Write the change report beside the result, and open it."))
        self._results, self._runner = results, TaskRunner(self)
        self._runner.succeeded.connect(self._open_report)
        self._runner.failed.connect(self._show_status)
        self.texts = {name: QLineEdit() for name in TEXT_PARAMETERS}
        self.dialog = self._create_dialog()
        self.dialog.accepted.connect(self._write_report)
        self.clicked.connect(self.dialog.open)
        results.layerChanged.connect(self._reset_dialog)
        self._update_enabled()

    def shut_down(self) -> None:
        """Cancel a running report, and wait for it."""
        self._runner.cancel_and_wait()

    def _update_enabled(self) -> None:
        self.setEnabled(has_changes(self._results.currentLayer()) and not self._runner.is_running)
        for name in DATE_PARAMETERS:
            # A series has its own dates.
            self.texts[name].setEnabled(not is_series(self._results.currentLayer()))

    def _create_dialog(self) -> QDialog:
        dialog = QDialog(self)
        dialog.setWindowTitle(tr("Change report"))
        dialog.setMinimumWidth(70 * self.fontMetrics().averageCharWidth())
        form = QFormLayout(dialog)
        for label, field in zip(get_text_labels(), self.texts.values()):
            field.setPlaceholderText(tr("Optional"))
            form.addRow(label, field)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        form.addRow(buttons)
        buttons.accepted.connect(dialog.accept)
        buttons.rejected.connect(dialog.reject)
        return dialog

    def _reset_dialog(self) -> None:
        """Clear the fields, so that one result's dates do not appear in another's report."""
        self.dialog.reject()
        for field in self.texts.values():
            field.clear()
        self._update_enabled()

    def _write_report(self) -> None:
        layer = self._results.currentLayer()
        result = Path(get_source_path(layer.source()))
        output = find_unused_path(result.with_name(f"{result.stem}_report.html"))
        texts = {name: field.text() for name, field in self.texts.items()}
        self._runner.start(ChangeReport(), texts | {"RESULT": layer.id(), "OUTPUT": str(output)})
        if self._runner.is_running:
            self._show_status(tr("Writing the report…"))

    def _open_report(self, outputs: Json) -> None:
        self._show_status(tr("Saved the report to {}").format(outputs["OUTPUT"]))
        QDesktopServices.openUrl(QUrl.fromLocalFile(outputs["OUTPUT"]))

    def _show_status(self, text: str) -> None:
        self._update_enabled()
        self.status_changed.emit(text)
