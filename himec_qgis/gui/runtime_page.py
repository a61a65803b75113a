"""The page that installs, repairs, removes and examines the runtime."""

from __future__ import annotations

import os

from qgis.core import QgsProcessingException, QgsSettings
from qgis.gui import QgsCollapsibleGroupBox, QgsFileWidget
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import (
    QApplication,
    QCheckBox,
    QFormLayout,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import (
    confirm_action,
    create_column,
    create_label,
    create_row,
    get_theme_icon,
)
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.algorithm import BaseAlgorithm
from himec_qgis.processing.runtime_setup import (
    INSTALL,
    REMOVE,
    REPAIR,
    RunDiagnostics,
    SetUpRuntime,
)
from himec_qgis.runtime import environment, installer, interpreter, platforms


def is_runtime_ready() -> bool:
    """Return whether a usable Python for the runtime exists."""
    try:
        interpreter.find_python()
    except QgsProcessingException:
        return False
    return True


class RuntimePage(QWidget):
    """Runs the runtime's setup and diagnostics algorithms, and shows their log."""

    installed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.state, self.status = create_label(), create_label()
        self.gpu = QCheckBox(tr("Use the NVIDIA GPU"))
        self.install_button = QPushButton(get_theme_icon("mActionArrowDown"), "")
        self.repair_button, self.remove_button = (
            QPushButton(tr("Repair")),
            QPushButton(tr("Remove")),
        )
        self.cancel_button = QPushButton(tr("Cancel"))
        self.diagnostics_button = QPushButton(
            get_theme_icon("mActionEditCopy"), tr("Copy diagnostics")
        )
        self.progress, self.log = QProgressBar(), QPlainTextEdit()
        self.log.setReadOnly(True)
        self.log.setPlaceholderText(tr("Log"))
        self.log.setFont(create_label(is_small=True).font())
        self.wheels, self.python = QgsFileWidget(), QgsFileWidget()
        self.wheels.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        self.wheels.setToolTip(tr("For a machine without internet: install from this folder."))
        self.python.setToolTip(tr("A Python that already has HIMEC's packages."))
        if os.environ.get("HIMEC_PYTHON"):
            self.python.setEnabled(False)
            self.python.setToolTip(tr("Set by the environment variable HIMEC_PYTHON."))
        self._alternatives_box = QgsCollapsibleGroupBox(tr("Other ways"))
        self._alternatives_box.setCollapsed(not interpreter.get_configured_python())
        form = QFormLayout(self._alternatives_box)
        form.addRow(tr("Folder of wheels"), self.wheels)
        form.addRow(tr("Existing Python"), self.python)
        buttons = create_row(
            self.install_button, self.repair_button, self.remove_button, None, self.cancel_button
        )
        create_column(
            self,
            *(self.state, self.gpu, buttons, self.progress, self.status, self._alternatives_box),
            *(self.log, create_row(None, self.diagnostics_button)),
        )
        self._runner = TaskRunner(self)
        self._action: int | None = None
        self._connect_signals()
        self.refresh()

    def _connect_signals(self) -> None:
        self.install_button.clicked.connect(lambda: self._run_setup_action(INSTALL))
        self.repair_button.clicked.connect(lambda: self._run_setup_action(REPAIR))
        self.remove_button.clicked.connect(self._confirm_removal)
        self.cancel_button.clicked.connect(self._runner.cancel)
        self.diagnostics_button.clicked.connect(lambda: self._start_algorithm(RunDiagnostics(), {}))
        self.gpu.toggled.connect(self.refresh)
        self.wheels.fileChanged.connect(self.refresh)
        self.python.fileChanged.connect(self._choose_python)
        self._runner.connect_progress(self.progress, self.status)
        self._runner.logged.connect(self.log.appendPlainText)
        self._runner.succeeded.connect(lambda: self._handle_completion(None))
        self._runner.failed.connect(self._handle_completion)

    def shut_down(self) -> None:
        """Cancel a running install, and wait for it."""
        self._runner.cancel_and_wait()

    def refresh(self) -> None:
        """Update the controls from the installed runtime and the configured Python."""
        runtime, is_busy, configured_python = (
            environment.read_installed_runtime(),
            self._runner.is_running,
            interpreter.get_configured_python(),
        )
        if self.python.filePath() != configured_python:
            self.python.setFilePath(configured_python)
        has_gpu = bool(runtime and runtime.gpu)
        gpu = has_gpu or self.gpu.isChecked()
        is_installed = bool(runtime and runtime.is_intact and runtime.is_current and gpu == has_gpu)
        size = (
            ""
            if self.wheels.filePath()
            else tr(" (about {} MB)").format(installer.DOWNLOAD_MB[gpu])
        )
        self.install_button.setText(tr("&Install") + size)
        self.install_button.setVisible(not is_installed)
        self.repair_button.setVisible(is_installed)
        self.remove_button.setVisible(bool(runtime))
        self.gpu.setVisible(platforms.has_nvidia_card() and not has_gpu)
        for widget in (
            *(self.install_button, self.repair_button, self.remove_button),
            *(self.diagnostics_button, self.gpu, self._alternatives_box),
        ):
            widget.setEnabled(not is_busy)
        self.cancel_button.setVisible(is_busy)
        self.progress.setVisible(is_busy)
        self.state.setText(_describe_state(runtime, configured_python))

    def _choose_python(self, path: str) -> None:
        if not os.environ.get("HIMEC_PYTHON"):
            QgsSettings().setValue(interpreter.SETTING, path)
            self.refresh()

    def _confirm_removal(self) -> None:
        if confirm_action(self, tr("Remove the runtime? Your results are kept."), tr("Remove")):
            self._run_setup_action(REMOVE)

    def _run_setup_action(self, action: int) -> None:
        parameters = {
            "ACTION": action,
            "GPU": self.gpu.isChecked(),
            "WHEELS": self.wheels.filePath(),
        }
        self._start_algorithm(SetUpRuntime(), parameters)

    def _start_algorithm(self, algorithm: BaseAlgorithm, parameters: Json) -> None:
        self._action = parameters.get("ACTION")
        self.log.clear()
        self.status.clear()
        self.progress.setValue(0)
        self._runner.start(algorithm, parameters)
        self.refresh()

    def _handle_completion(self, failure: str | None) -> None:
        self.refresh()
        self.status.setText(failure or "")
        if failure:
            self.log.appendPlainText(failure)
        if self._action is None and not self._runner.was_cancelled:
            QApplication.clipboard().setText(self.log.toPlainText())
            self.status.setText(tr("The diagnostics are on the clipboard."))
        elif self._action == INSTALL and not failure:
            self.installed.emit()


def _describe_state(runtime: environment.InstalledRuntime | None, configured_python: str) -> str:
    if is_runtime_ready():
        if runtime and not configured_python:
            return tr("The runtime is ready.")
        return tr("HIMEC runs in the Python {}").format(interpreter.find_python())
    if configured_python:
        return tr("The Python {} does not exist. Choose another, or install the runtime.").format(
            configured_python
        )
    if runtime:
        return tr("HIMEC or QGIS has been updated, and the runtime needs installing again.")
    return tr(
        "HIMEC needs some Python packages to run its model. They are installed once, in a private "
        "folder of your QGIS profile. QGIS's own packages are left alone."
    )
