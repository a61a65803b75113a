"""Widgets and layouts that the panel's pages share."""

from __future__ import annotations

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsMapLayer,
    QgsRectangle,
    QgsWkbTypes,
)
from qgis.gui import QgsMapCanvas, QgsRubberBand, QgsScrollArea
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QIcon
from qgis.PyQt.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QLayout,
    QMessageBox,
    QToolButton,
    QVBoxLayout,
    QWidget,
)


def create_label(text: str = "", *, is_small: bool = False) -> QLabel:
    """Return a selectable, word-wrapped plain-text label."""
    label = QLabel(text)
    label.setWordWrap(True)
    # Messages quote the names of files and layers, which must not be read as markup.
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    # Otherwise one long path would widen the whole panel.
    label.setMinimumWidth(1)
    if is_small:
        font = label.font()
        font.setPointSizeF(font.pointSizeF() * 0.88)
        label.setFont(font)
    return label


def get_theme_icon(name: str) -> QIcon:
    """Return the icon `{name}.svg` of QGIS's theme."""
    icon: QIcon = QgsApplication.getThemeIcon(f"/{name}.svg")
    return icon


def create_tool_button(icon: QIcon, tip: str) -> QToolButton:
    """Return an icon-only button with `tip` as its tooltip and accessible name."""
    button = QToolButton()
    button.setIcon(icon)
    button.setToolTip(tip)
    button.setAccessibleName(tip)
    return button


def create_row(*parts: QWidget | None) -> QHBoxLayout:
    """Return a horizontal layout of `parts`, where None is a stretch."""
    layout = QHBoxLayout()
    for part in parts:
        if part is None:
            layout.addStretch()
        else:
            layout.addWidget(part)
    return layout


def create_column(parent: QWidget, *parts: QWidget | QLayout | None) -> QVBoxLayout:
    """Give `parent` a vertical layout of `parts`, where None is a stretch, and return it."""
    layout = QVBoxLayout(parent)
    for part in parts:
        if isinstance(part, QLayout):
            layout.addLayout(part)
        elif part is None:
            layout.addStretch()
        else:
            layout.addWidget(part)
    return layout


def create_scroll_area(content: QWidget) -> QgsScrollArea:
    """Return a frameless scroll area that is at least as wide as `content`."""
    scroll_area = QgsScrollArea()
    scroll_area.setWidgetResizable(True)
    scroll_area.setFrameShape(QgsScrollArea.Shape.NoFrame)
    scroll_area.setWidget(content)
    scroll_area.setMinimumWidth(content.minimumSizeHint().width() + 20)
    return scroll_area


def zoom_to_extent(canvas: QgsMapCanvas, layer: QgsMapLayer, box: QgsRectangle) -> None:
    """Zoom to `box`, which is in the CRS of `layer`."""
    canvas.setExtent(canvas.mapSettings().layerExtentToOutputExtent(layer, box))
    canvas.refresh()


class Outline:
    """Lines over the map, which leave nothing in the canvas once cleared."""

    def __init__(self, canvas: QgsMapCanvas, color: QColor, width: int) -> None:
        self._canvas, self._color, self._width = canvas, color, width
        self._band: QgsRubberBand | None = None

    def show(self, geometry: QgsGeometry, crs: QgsCoordinateReferenceSystem) -> None:
        """Replace the outline with `geometry`, which is in `crs`."""
        self.clear()
        band = self._band = QgsRubberBand(self._canvas, QgsWkbTypes.GeometryType.PolygonGeometry)
        band.setStrokeColor(self._color)
        band.setFillColor(QColor(0, 0, 0, 0))
        band.setWidth(self._width)
        band.setToGeometry(geometry, crs)

    def clear(self) -> None:
        """Remove the outline from the canvas."""
        if self._band is not None:
            self._canvas.scene().removeItem(self._band)
            self._band = None


def confirm_action(parent: QWidget, question: str, action: str) -> bool:
    """Ask `question`, with Cancel as the default, and return whether `action` was clicked."""
    box = QMessageBox(
        QMessageBox.Icon.Warning, "HIMEC", question, QMessageBox.StandardButton.Cancel, parent
    )
    action_button = box.addButton(action, QMessageBox.ButtonRole.DestructiveRole)
    box.setDefaultButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    box.deleteLater()
    return box.clickedButton() is action_button
