"""Runs Processing algorithms as background tasks for the panel."""

from __future__ import annotations

from qgis.core import (
    QgsApplication,
    QgsProcessingAlgorithm,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProject,
    QgsTask,
)
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtWidgets import QLabel, QProgressBar

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.log import log_info, log_warning
from himec_qgis.runtime.child import EventFeedback


class _TaskFeedback(EventFeedback):
    text_changed = pyqtSignal(str)
    logged = pyqtSignal(str)

    def __init__(self) -> None:
        # The panel shows failures itself, and QGIS's log would flag each preview's.
        super().__init__(False)
        self.first_error = ""

    def setProgressText(self, text: str) -> None:
        self.text_changed.emit(text)

    def pushInfo(self, info: str) -> None:
        self.logged.emit(info)

    def pushConsoleInfo(self, info: str) -> None:
        self.logged.emit(info)

    def reportError(self, error: str, fatalError: bool = False) -> None:  # noqa: N803
        # QGIS may put a Python traceback before the exception's message.
        self.first_error = self.first_error or error.strip().splitlines()[-1]


class TaskRunner(QObject):
    """Runs one algorithm at a time, and reports through signals and QGIS's message log."""

    progressed = pyqtSignal(float)
    text_changed = pyqtSignal(str)
    logged = pyqtSignal(str)
    event_received = pyqtSignal(object)
    succeeded = pyqtSignal(object)
    failed = pyqtSignal(str)
    """Also emitted after cancellation; see `was_cancelled`."""

    def __init__(self, parent: QObject, *, hidden: bool = False) -> None:
        super().__init__(parent)
        self._task: QgsProcessingAlgRunnerTask | None = None
        # Tasks can be hidden from QGIS 3.26 on.
        can_hide = hidden and hasattr(QgsTask.Flag, "Hidden")
        self._flags = (
            [QgsTask.Flag.CanCancel | QgsTask.Flag.Hidden | QgsTask.Flag.CancelWithoutPrompt]
            if can_hide
            else []
        )

    @property
    def is_running(self) -> bool:
        """Whether a task has started and not yet ended."""
        return self._task is not None

    @property
    def was_cancelled(self) -> bool:
        """Whether the last task was cancelled."""
        return bool(self._feedback.isCanceled())

    def connect_progress(self, progress_bar: QProgressBar, label: QLabel) -> None:
        """Show each task's percentage in `progress_bar`, and its progress text in `label`."""
        self.progressed.connect(lambda percent: progress_bar.setValue(round(percent)))
        self.text_changed.connect(label.setText)

    def start(self, algorithm: QgsProcessingAlgorithm, parameters: Json) -> None:
        """Run `algorithm` as a task, which ends with `succeeded` or `failed`."""
        # The task does not own these, so they must be referenced until it ends.
        self._parameters, self._context = parameters, QgsProcessingContext()
        self._context.setProject(QgsProject.instance())
        self._algorithm_name = algorithm.name()
        log_info(f"{self._algorithm_name}: started")
        feedback = self._feedback = _TaskFeedback()
        feedback.progressChanged.connect(self.progressed)
        feedback.text_changed.connect(self.text_changed)
        feedback.logged.connect(self.logged)
        feedback.event_received.connect(self.event_received)
        task = QgsProcessingAlgRunnerTask(
            algorithm, parameters, self._context, feedback, *self._flags
        )
        if task.isCanceled():
            # Preparing the algorithm failed, so the task will never run.
            self._report_failure()
            return
        self._task = task
        task.executed.connect(self._handle_completion)
        QgsApplication.taskManager().addTask(task)

    def cancel(self) -> None:
        """Request cancellation without waiting."""
        if self._task is not None:
            self._task.cancel()

    def cancel_and_wait(self) -> None:
        """Cancel without emitting signals, and wait until the child process has exited."""
        self.blockSignals(True)
        self.cancel()
        while self.is_running:
            QgsApplication.processEvents()

    def _handle_completion(self, succeeded: bool, results: Json) -> None:
        self._task = None
        if succeeded:
            log_info(f"{self._algorithm_name}: finished")
            self.succeeded.emit(results)
        elif self.was_cancelled:
            log_info(f"{self._algorithm_name}: cancelled")
            self.failed.emit(tr("Cancelled."))
        else:
            self._report_failure()

    def _report_failure(self) -> None:
        log_warning(f"{self._algorithm_name}: {self._feedback.first_error}")
        self.failed.emit(self._feedback.first_error)
