"""Previews a run: the tile grid on the map, its size, and any input error."""

from __future__ import annotations

from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import QLocale, QTimer
from qgis.PyQt.QtGui import QColor, QHideEvent, QShowEvent
from qgis.PyQt.QtWidgets import QLabel, QWidget

from himec_qgis.gui.describe_form import (
    NEW_DATE_MODE,
    PAIR_MODE,
    SCENE_MODE,
    SERIES_MODE,
    DescribeForm,
)
from himec_qgis.gui.task_runner import TaskRunner
from himec_qgis.gui.widgets import Outline, create_label, create_row, get_theme_icon
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.describe_changes import PreviewChanges
from himec_qgis.processing.describe_scenes import PreviewScenes
from himec_qgis.processing.describe_series import PreviewSeries

ALGORITHMS = {PAIR_MODE: PreviewChanges, SCENE_MODE: PreviewScenes, SERIES_MODE: PreviewSeries}
DEBOUNCE_MS = 300


class Preview(QWidget):
    """Plans the form's job in the background whenever an input changes."""

    def __init__(self, form: DescribeForm, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self._form, self._grid = form, Outline(canvas, QColor(255, 255, 255, 200), 1)
        self.text, self._icon = create_label(), QLabel()
        layout = create_row(self._icon, self.text)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(DEBOUNCE_MS)
        self._timer.timeout.connect(self._start_preview)
        self._runner = TaskRunner(self, hidden=True)
        self._runner.succeeded.connect(self._show_plan)
        self._runner.failed.connect(self._show_error)
        form.changed.connect(self.refresh)

    def refresh(self) -> None:
        """Schedule a new preview after `DEBOUNCE_MS`."""
        self.stop()
        error = self._form.get_input_error()
        if self._form.mode.currentIndex() == NEW_DATE_MODE:
            self._show_status(
                "mIconInfo", error or tr("The series keeps its region and its review.")
            )
            return
        self._show_status("mIconInfo", error or tr("Checking the inputs…"))
        if self.isVisible() and self._form.isEnabled() and not error:
            self._timer.start()

    def stop(self) -> None:
        """Cancel a pending preview, and remove the grid from the map."""
        self._timer.stop()
        self._runner.cancel()
        self._grid.clear()

    def shut_down(self) -> None:
        """Stop, and wait until the child process has exited."""
        self.stop()
        self._runner.cancel_and_wait()

    def showEvent(self, event: QShowEvent | None) -> None:
        """Preview the current inputs."""
        self.refresh()

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Remove the grid from the map."""
        self.stop()

    def _start_preview(self) -> None:
        if self._runner.is_running:
            self._timer.start()
        elif not self._form.get_input_error():
            preview = ALGORITHMS[self._form.mode.currentIndex()]()
            self._runner.start(preview, self._form.get_parameters())

    def _show_plan(self, plan: Json) -> None:
        if self._runner.was_cancelled:
            return
        summary = tr("Tiles: {}").format(QLocale().toString(plan["tile_count"]))
        if area := plan["square_km"]:
            summary += tr(", covering {} km²").format(
                QLocale().toString(area, "f", 2 if area < 100 else 0)
            )
        self._show_status(
            "mIconSuccess", " ".join([f"{summary}.", plan["alignment"], *plan["assumptions"]])
        )
        crs = QgsCoordinateReferenceSystem.fromWkt(plan["crs"] or "")
        self._grid.show(QgsGeometry.fromWkt(plan["outline"]), crs)

    def _show_error(self, text: str) -> None:
        if not self._runner.was_cancelled:
            self._show_status("mIconWarning", text)

    def _show_status(self, icon: str, text: str) -> None:
        self._icon.setPixmap(get_theme_icon(icon).pixmap(self.fontMetrics().height()))
        self.text.setText(text)
