"""Runs work that Qt allows only on the main thread, in steps between the desktop's events."""

from __future__ import annotations

import threading
from collections.abc import Generator

from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QCoreApplication, QObject, QThread, QTimer, pyqtSignal, pyqtSlot

from himec_qgis.i18n import tr

POLL_SECONDS = 0.1
CANCEL_TIMEOUT_SECONDS = 10
"""How long to wait for the current step after Cancel. An exiting QGIS runs no more steps."""

Steps = Generator[float, None, None]
"""Does a short part of the work on each iteration, and yields the finished fraction."""


class _StepRunner(QObject):
    started = pyqtSignal()

    def __init__(self, steps: Steps, feedback: QgsProcessingFeedback) -> None:
        super().__init__()
        self._steps = steps
        self._feedback = feedback
        self.finished = threading.Event()
        self.error: Exception | None = None

    def run_step(self) -> None:
        try:
            if self._feedback.isCanceled():
                self._steps.close()
            self._feedback.setProgress(100 * next(self._steps))
        except StopIteration:
            self.finished.set()
        except Exception as error:  # noqa: BLE001 (the waiting thread raises it)
            self.error = error
            self.finished.set()

    @pyqtSlot()
    def schedule_steps(self) -> None:
        self.run_step()
        if not self.finished.is_set():
            QTimer.singleShot(0, self.schedule_steps)


def run_on_main_thread(steps: Steps, feedback: QgsProcessingFeedback) -> None:
    """Exhaust `steps` on the main thread, and return when they have finished.

    Raises:
        QgsProcessingException: `feedback` was cancelled. Any exception of a step is raised too.
    """
    runner = _StepRunner(steps, feedback)
    main_thread = QCoreApplication.instance().thread()  # type: ignore[union-attr]
    if QThread.currentThread() == main_thread:
        while not runner.finished.is_set():
            runner.run_step()
    else:
        runner.moveToThread(main_thread)
        runner.started.connect(runner.schedule_steps)
        runner.started.emit()
        while not (runner.finished.wait(POLL_SECONDS) or feedback.isCanceled()):
            continue
        runner.finished.wait(CANCEL_TIMEOUT_SECONDS)
    if runner.error:
        raise runner.error
    if feedback.isCanceled():
        raise QgsProcessingException(tr("Cancelled."))
