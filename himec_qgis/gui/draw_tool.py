"""The map tool that draws a region."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QKeyEvent

from himec_qgis.gui.widgets import Outline

REGION_COLOR = QColor(255, 80, 80)


class DrawTool(QgsMapTool):
    """A rectangle is dragged, or clicked by two corners. A right click or Enter ends a polygon."""

    drawn = pyqtSignal(QgsGeometry)

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.draws_rectangle = True
        self._corners: list[QgsPointXY] = []
        self._outline = Outline(canvas, REGION_COLOR, 2)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        """Add a corner on a left click."""
        if event.button() == Qt.MouseButton.LeftButton and not (
            self.draws_rectangle and self._corners
        ):
            self._corners.append(event.mapPoint())

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        """Preview the shape up to the cursor."""
        if self._corners:
            geometry = self._build_geometry([*self._corners, event.mapPoint()])
            self._outline.show(geometry, self.canvas().mapSettings().destinationCrs())

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        """Finish a rectangle, or on a right click a polygon."""
        if self.draws_rectangle:
            self._finish_drawing([*self._corners, event.mapPoint()])
        elif event.button() == Qt.MouseButton.RightButton:
            self._finish_drawing(self._corners)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Discard the drawing on Esc, and finish it on Enter."""
        if event.key() == Qt.Key.Key_Escape:
            self._reset_drawing()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._finish_drawing(self._corners)

    def deactivate(self) -> None:
        """Discard an unfinished drawing."""
        self._reset_drawing()
        super().deactivate()

    def _reset_drawing(self) -> None:
        self._corners = []
        self._outline.clear()

    def _build_geometry(self, corners: list[QgsPointXY]) -> QgsGeometry:
        if self.draws_rectangle:
            return QgsGeometry.fromRect(QgsRectangle(corners[0], corners[-1]))
        return QgsGeometry.fromPolygonXY([corners])

    def _finish_drawing(self, corners: list[QgsPointXY]) -> None:
        if len(corners) >= (2 if self.draws_rectangle else 3):
            geometry = self._build_geometry(corners)
            if geometry.boundingBox().area():
                self._reset_drawing()
                self.drawn.emit(geometry)
